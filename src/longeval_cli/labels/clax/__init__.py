"""Click models of the CLAX library. The modules that need its extra load it on first use."""

CLAX_MODELS = ("pbm", "dctr", "cm", "dcm", "sdbn", "ubm", "dbn", "ccm")
