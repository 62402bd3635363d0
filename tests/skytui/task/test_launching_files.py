"""What the readers make of a project reaches a real local node intact."""


def test_a_project_saved_on_windows_runs_as_written(sandbox):
    text = """\
workdir: .
envs: {VERSION: 3.10, OPTS: }
run: |
  echo "<$VERSION|$OPTS|$GREETING>" \\
    "$(find . -name '*.py' | sort | xargs)"
"""
    sandbox.write("task.yaml", (text + "  :\n" * 100_000 + "  echo last line\n").replace("\n", "\r\n").encode("utf-16"))
    sandbox.write("vars.env", 'GREETING="hé ho"\r\n'.encode("utf-8-sig"))
    sandbox.write(".gitignore", "data/*\r\n")
    sandbox.write("data/ignored.py", "")
    sandbox.write("src/pkg/data/__init__.py", "")
    flags = ["--infra", "local", "--env", "OPTS=-o A=1 -o B=2", "--env-file", "vars.env"]
    output = sandbox.run("launch", "-y", "-c", "LoRA", "task.yaml", *flags).stdout
    assert "<3.10|-o A=1 -o B=2|hé ho> ./src/pkg/data/__init__.py\n" in output
    assert "last line" in output


def test_a_mistyped_file_or_a_missing_value_creates_nothing(sandbox):
    sandbox.write("task.yaml", "envs: {HF_TOKEN: }\nrun: echo hi\n")
    launch = ["launch", "-y", "--infra", "local"]
    assert "Did you mean 'task.yaml'?" in sandbox.run(*launch, "tsak.yaml", expect=2).stderr
    assert "--env HF_TOKEN" in sandbox.run(*launch, "task.yaml", expect=2).stderr
    assert sandbox.json("status") == []
