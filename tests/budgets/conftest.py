from tests.ledger.conftest import ledger, postgres

__all__ = ["ledger", "postgres"]
