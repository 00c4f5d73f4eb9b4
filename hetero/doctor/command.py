"""Prints the findings, and exits with 1 if a check has failed."""

import json
import platform
from collections import Counter
from dataclasses import asdict

from hetero.cards.nvml import detect_cards, driver_version
from hetero.doctor.checks import Finding, run_checks
from hetero.record.code.provenance import hardware, packages
from hetero.views.terminal.console import say

_PACKAGES = ("hetero", "ray", "torch", "hydra-core", "omegaconf", "numpy", "nvidia-ml-py")


def run(as_json: bool) -> None:
    findings = []
    for finding in run_checks():
        findings.append(finding)
        if not as_json:
            say(_line(finding))
    tally = Counter(finding.status for finding in findings)
    if as_json:
        say(json.dumps(_report(findings), indent=2))
    else:
        say(", ".join(f"{number} {status}" for status, number in tally.items()) + ".")
    if tally["failed"]:
        raise SystemExit(1)


def _line(finding: Finding) -> str:
    cure = f"\n{'':27}Cure: {finding.cure}" if finding.cure else ""
    return f"{finding.status:<9}{finding.name:<17} {finding.detail}{cure}"


def _report(findings: list[Finding]) -> dict[str, object]:
    return {
        "ok": all(finding.status != "failed" for finding in findings),
        "checks": list(map(asdict, findings)),
        "python": platform.python_version(),
        "packages": {name: found for name, found in packages().items() if name in _PACKAGES},
        "driver": driver_version(),
        "hardware": hardware(),
        "cards": list(map(asdict, detect_cards())),
    }
