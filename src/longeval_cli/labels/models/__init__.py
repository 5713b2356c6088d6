"""Click models. A new one is a module with a `ClickModel`, and an entry in `MODELS`."""

from longeval_cli.labels.models.base import ClickModel
from longeval_cli.labels.models.dctr import fit_dctr
from longeval_cli.labels.models.pbm import fit_pbm

MODELS: dict[str, ClickModel] = {"pbm": fit_pbm, "dctr": fit_dctr}
DEFAULT_MODEL = "pbm"
