"""Status messages report a season's earlier journals a few at a time."""

from arud.protocol.messages import SequenceState
from arud.unit.uplink.rate_limits import JournalRoundRobin


def test_reports_every_journal_at_most_three_at_a_time():
    states = [
        SequenceState(journal=f"j{index}", oldest_seq=1, sent_through=9) for index in range(300)
    ]
    round_robin = JournalRoundRobin()

    batches = [round_robin.select_journals(states) for _ in range(150)]

    assert max(map(len, batches)) == 3
    assert {state for batch in batches for state in batch} == set(states)
