"""`flatlab sweep` with its real child processes."""

import json
import signal

from small_sweeps import launch, local_hashes, wait_until, write, write_plugin

from labcore.store.runs import run_ids, stored_run
from labcore.store.studies import sweep_ids


def statuses():
    return sorted(stored_run(run_id).status for run_id in run_ids())


def test_a_sweep_survives_sigkill_ctrl_c_and_a_dying_child(tmp_path, private_store):
    arms = [{"method": {"name": "fated", "fate": "dawdle"}, "seed": seed} for seed in (0, 1)]
    arms.insert(1, {"method": {"name": "fated", "fate": "die"}})
    arguments = [write(tmp_path, runs=arms), "--plugin", write_plugin(tmp_path), "--jobs", 1]
    private_store.mkdir()
    (private_store / "slow").touch()

    for sign, left_as in ((signal.SIGKILL, "interrupted"), (signal.SIGINT, "paused")):
        command = launch(*arguments)
        wait_until((private_store / f"parent-{command.pid}").exists)
        command.send_signal(sign)
        # The child shares the pipe, so this also waits for the orphan to leave.
        _, errors = command.communicate(timeout=60)
        assert errors.startswith("3 runs, 0 already finished. 3 to train: about")
        assert statuses() == [left_as] * 3
    assert command.returncode == 130

    (private_store / "slow").unlink()
    ids, command = run_ids(), launch(*arguments)
    output, errors = command.communicate(timeout=180)
    first, died, last = json.loads(output)
    assert command.returncode == 1, errors
    assert died["status"] == "failed" and "out of memory" in died["message"]
    assert (run_ids(), len(sweep_ids())) == (ids, 1)
    assert [first["weights_sha256"], last["weights_sha256"]] == local_hashes([0, 1])
