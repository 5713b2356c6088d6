"""Train a CLAX model with no database: train_dctr_from_export.py EXPORT_FOLDER OUTPUT_FOLDER

`longeval-cli export clicks` writes the export. Needs the `clax` extra.
"""

import sys
from pathlib import Path

import optax
from clax import DocumentCTRModel, Trainer
from flax import nnx

from longeval_cli import loaders_from_file, write_clax_scores

export, output = map(Path, sys.argv[1:])

# A log this small needs small batches and a high learning rate, or the model hardly moves.
ids, train, validation = loaders_from_file(export, batch_size=64)

model = DocumentCTRModel(query_doc_pairs=len(ids), rngs=nnx.Rngs(0))
Trainer(optax.adam(0.05), epochs=200).train(model, train, validation)

ids.save(output / "ids.parquet")
write_clax_scores(model, ids, train, output / "scores.parquet")
