"""Compiles what a command has printed, as a paper that inputs it would."""

import shutil
import subprocess

from tests.harness import require


def compile_latex(text, folder):
    """Gives the log."""
    found = shutil.which("kpsewhich") and subprocess.run(
        ["kpsewhich", "booktabs.sty"], capture_output=True
    )
    is_there = shutil.which("pdflatex") and found and found.returncode == 0
    require(not is_there and "needs LaTeX: apt-get install texlive-latex-recommended")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (folder / "paper.tex").write_text("\n".join([start, text, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and (folder / "paper.pdf").exists(), done.stdout
    return done.stdout
