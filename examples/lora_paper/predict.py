"""Classifies sentences with a winner's weights. It needs nothing of hetero's but its JSON.

hetero best paper --json | python predict.py full "Close the connection to the server."
"""

import json
import sys
from pathlib import Path

from docstrings import TOPICS
from peft import AutoPeftModelForSequenceClassification
from transformers import AutoModelForSequenceClassification, logging, pipeline

logging.set_verbosity_error()
logging.disable_progress_bar()

method, *sentences = sys.argv[1:]
[winner] = (found for found in json.load(sys.stdin) if found["for"]["method"] == method)
checkpoint = winner["checkpoints"][0]
if Path(checkpoint, "adapter_config.json").exists():
    adapted = AutoPeftModelForSequenceClassification.from_pretrained(
        checkpoint, num_hidden_layers=1, id2label=dict(enumerate(TOPICS))
    )
    model = adapted.merge_and_unload()
else:
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint)
classify = pipeline("text-classification", model=model, tokenizer=checkpoint)
for sentence, answer in zip(sentences, classify(sentences), strict=True):
    print(f"topic={answer['label']}  {sentence}")
