"""Train a CLAX model on the database's sessions: train_dctr_from_db.py FILTER OUTPUT_FOLDER

The database is that of LONGEVAL_DATABASE_URL, else longeval.sqlite3. Needs the `clax` extra.
"""

import sys
from pathlib import Path

import optax
from clax import DocumentCTRModel, Trainer
from flax import nnx

from longeval_cli import load_filter, loaders_from_db, open_database, write_clax_scores

snapshot_filter, output = map(Path, sys.argv[1:])

with open_database(create=False) as db:
    # A log this small needs small batches and a high learning rate, or the model hardly moves.
    ids, train, validation = loaders_from_db(db, load_filter(snapshot_filter), batch_size=64)

model = DocumentCTRModel(query_doc_pairs=len(ids), rngs=nnx.Rngs(0))
Trainer(optax.adam(0.05), epochs=200).train(model, train, validation)

ids.save(output / "ids.parquet")
write_clax_scores(model, ids, train, output / "scores.parquet")
