import threading

import pytest

from convexreg._runtime.threads import in_turn, out_of_turn


def test_a_turn_is_given_up_for_compiled_work_and_taken_again():
    turn = threading.Lock()
    with in_turn(turn):
        assert turn.locked()
        with out_of_turn(), out_of_turn():
            assert not turn.locked()
        assert turn.locked()
    assert not turn.locked()


def test_an_error_out_of_turn_leaves_the_turn_free():
    turn = threading.Lock()
    with pytest.raises(KeyError), in_turn(turn), out_of_turn():
        raise KeyError
    assert not turn.locked()
