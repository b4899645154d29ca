"""The lifetime of a request's database connection."""

import pytest

from arud.errors import ArudError
from arud.hub.users import accounts
from arud.hub.users.roles import Role
from arud.hub.web.context import create_streamed_response, get_db, open_transaction
from tests.support.users import ACCOUNT_PASSWORD, add_user


@pytest.fixture
def app(sqlite_harness):
    return sqlite_harness.web.application


def test_request_reads_one_snapshot_and_releases_it(app, sqlite_harness):
    with app.test_request_context():
        assert not accounts.has_accounts(get_db())
        add_user(sqlite_harness.engine, "Ann", "owner")
        assert not accounts.has_accounts(get_db())
    assert sqlite_harness.engine.pool.checkedout() == 0


def test_reads_after_transaction_see_its_changes(app):
    with app.test_request_context():
        assert not accounts.has_accounts(get_db())
        with open_transaction() as db:
            accounts.add_account(db, "Ann", Role.OWNER, ACCOUNT_PASSWORD)
        assert accounts.has_accounts(get_db())


def test_transaction_rolls_back_on_error(app):
    with app.test_request_context():
        with pytest.raises(ArudError), open_transaction() as db:
            accounts.add_account(db, "Ann", Role.OWNER, ACCOUNT_PASSWORD)
            accounts.remove_account(db, "Bea")
        assert not accounts.has_accounts(get_db())


@pytest.mark.parametrize("is_consumed", [True, False])
def test_streamed_response_holds_connection_until_it_ends(app, sqlite_harness, is_consumed):
    with app.test_request_context():
        db = get_db()
        chunks = (str(accounts.has_accounts(db)) for _ in range(2))
        response = create_streamed_response(chunks, "text/plain")
    assert sqlite_harness.engine.pool.checkedout() == 1
    if is_consumed:
        assert response.get_data() == b"FalseFalse"
    else:
        response.close()
    assert sqlite_harness.engine.pool.checkedout() == 0
