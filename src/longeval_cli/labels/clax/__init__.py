"""Click models of the CLAX library. `engine`, `models` and `optimizer` need the `clax` extra."""

CLAX_MODELS = ("pbm", "dctr", "cm", "dcm", "sdbn", "ubm", "dbn", "ccm")
