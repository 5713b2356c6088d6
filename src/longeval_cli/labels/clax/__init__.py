"""Click models of the CLAX library. `engine` needs the `clax` extra."""

CLAX_MODELS = ("pbm", "dctr", "cm", "dcm", "sdbn", "ubm", "dbn", "ccm")
