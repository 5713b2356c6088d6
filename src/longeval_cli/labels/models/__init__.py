"""Click models. A new one is a `ClickModel`, and an entry in `MODELS`."""

from longeval_cli.labels.models.base import ClickModel
from longeval_cli.labels.models.cascades import fit_cm, fit_dbn, fit_dcm, fit_sdbn
from longeval_cli.labels.models.examination import fit_pbm, fit_ubm
from longeval_cli.labels.models.rates import fit_coec, fit_dctr

MODELS: dict[str, ClickModel] = {
    "dctr": fit_dctr,
    "coec": fit_coec,
    "cm": fit_cm,
    "dcm": fit_dcm,
    "sdbn": fit_sdbn,
    "pbm": fit_pbm,
    "ubm": fit_ubm,
    "dbn": fit_dbn,
}
DEFAULT_MODEL = "pbm"
WITHOUT_SAMPLE = {"dctr", "coec", "cm", "pbm", "ubm"}  # these read no whole sessions
