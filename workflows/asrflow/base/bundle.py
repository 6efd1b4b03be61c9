"""Where `conf/` and the demo corpus lie: in the checkout, or beside the installed package."""

from pathlib import Path

_SOURCE_ROOT = Path(__file__).resolve().parents[2]

CHECKOUT = _SOURCE_ROOT.parent if _SOURCE_ROOT.name == "workflows" else None
BUNDLE = CHECKOUT or _SOURCE_ROOT / "asrflow_bundle"
CONF_DIR = BUNDLE / "conf"
DEMO_DIR = BUNDLE / "manifests" / "demo"
