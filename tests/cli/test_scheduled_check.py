"""`drift --fail-on-drift`, whose exit code a scheduler reads."""

from pathlib import Path

from helpers import churners, command, quick


def test_only_drift_makes_a_scheduled_check_exit_with_2():
    quick(churners(), target="left", backend="numpy").save("model.safetensors")
    alike = churners(seed=1)
    alike.to_csv("alike.csv", index=False)
    alike.assign(plan="yearly").to_csv("moved.csv", index=False)

    def exit_code(*arguments):
        return command("drift", "model.safetensors", *arguments).exit_code

    assert exit_code("moved.csv") == 0
    assert exit_code("alike.csv", "--fail-on-drift") == 0
    assert exit_code("moved.csv", "--fail-on-drift", "--json", "--out", "drift.html") == 2
    assert Path("drift.html").exists()
    assert exit_code("absent.csv", "--fail-on-drift") == 1
    assert exit_code("moved.csv", "--fail-on-drfit") == 1
    assert exit_code("--fail-on-drift") == 1
    assert command("drfit", "model.safetensors", "moved.csv").exit_code == 1
    quiet = command("drift", "model.safetensors", "moved.csv", "--fail-on-drift", "--quiet")
    assert "drifted" in quiet.stderr
