"""Alembic's entry point. `longeval_cli.store.database` hands it an open database."""

from alembic import context

context.configure(connection=context.config.attributes["database"].connection)
context.run_migrations()
