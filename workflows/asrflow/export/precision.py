"""The precision in which Riva is to run the model."""

from collections.abc import Mapping
from typing import Any

FP16_LARGEST = 65504
# Other audio may give larger values than the checked rows did.
_HEADROOM = 2


def fits_fp16(largest_activation: float) -> bool:
    return largest_activation * _HEADROOM < FP16_LARGEST


def describe_precision(metrics: Mapping[str, Any]) -> str:
    """From an export's metrics: what the check found, and what the scripts do."""
    check, precision = metrics["fp16"], metrics["precision"]
    audio = f"{check['seconds']:.0f} s of dev audio" if check["seconds"] else "noise"
    found = f"on {audio}, the graph's largest activation is {check['largest_activation']:,.0f}"
    if check["fits"]:
        asked = ", as export.precision asks" if precision == "fp32" else ""
        return f"{found}, and fp16 holds {FP16_LARGEST:,}. The scripts build in {precision}{asked}."
    overflows = "overflows" if check["largest_activation"] > FP16_LARGEST else "nearly overflows"
    found += f", in {check['node']}. That {overflows} fp16, which holds {FP16_LARGEST:,}"
    if precision == "fp32":
        return f"{found}, so the scripts build in fp32."
    return f"{found}. With export.precision=fp16 Riva may write nothing but blanks."
