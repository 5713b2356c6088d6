"""Click models. A new one is a `ClickModel`, and an entry in `MODELS`."""

from longeval_cli.labels.models.base import ClickModel
from longeval_cli.labels.models.pbm import fit_pbm
from longeval_cli.labels.models.rates import fit_coec, fit_dctr

MODELS: dict[str, ClickModel] = {
    "dctr": fit_dctr,
    "coec": fit_coec,
    "pbm": fit_pbm,
}
DEFAULT_MODEL = "pbm"
