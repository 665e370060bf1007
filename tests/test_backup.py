import subprocess
import sys

from checks import assert_same
from faultlens.storage import Storage
from harness import fitted, verdicts
from lines import Line, noise, stamped


def test_a_restored_backup_goes_on_where_it_was_taken(storage, tmp_path, request):
    model, rows = fitted(stamped(noise(200)), id="id", time="time", chart=["mewma"]), stamped(noise(30, 1, a=2))
    line = Line(storage, model)
    first, alarms = line.write(rows[:20]), line.alarms()
    if storage.database.is_sqlite:
        command = [sys.executable, "-m", "faultlens", "backup", tmp_path / "copy.db"]
        outcomes = [
            subprocess.run(command, env={"FAULTLENS_DATABASE_URL": storage.url}, capture_output=True) for _ in range(2)
        ]
        assert [outcome.returncode for outcome in outcomes] == [0, 1]
        assert b"already exists" in outcomes[1].stderr
        url = f"sqlite:///{tmp_path}/copy.db"
    else:
        postgres = request.getfixturevalue("postgres")
        postgres.run("pg_dump", "--format=custom", "--file=faultlens.dump", storage.url)
        postgres.run(
            "pg_restore",
            "--no-owner",
            "--single-transaction",
            "--dbname",
            url := postgres.new_database(),
            "faultlens.dump",
        )

    line.storage = Storage(url)
    request.addfinalizer(line.storage.close)
    line.storage.database.migrate()
    assert (line.write(rows[:20]), line.alarms()) == (first, alarms)
    line.write(rows[20:])
    assert_same([own["charts"] for own in line.history()], [own["charts"] for own in verdicts(model, rows)])
    line.resolve(alarms[0], cause="heater")
    line.write(noise(1, a=20))
    assert len(line.alarms()) == 2
