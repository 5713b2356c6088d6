"""The stages that touch every search, on Spark. The batch functions are the local engine's."""
