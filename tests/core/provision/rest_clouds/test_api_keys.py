import pytest

from core.provision.lambda_cloud.api import SOURCE as LAMBDA
from core.provision.runpod.api import SOURCE as RUNPOD
from skytui.model.errors import BadCredentials, NotSetUp
from skytui.model.requests import Caller


def find(source, home, content, **variables):
    if content is not None:
        (home / source.file).parent.mkdir()
        (home / source.file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return source.find(Caller(user="me", home=str(home), cwd=str(home), variables=variables))


@pytest.mark.parametrize(
    ("source", "content"),
    [
        (LAMBDA, "api_key = secret_a.B-1"),
        (LAMBDA, "\ufeff# api_key = old\r\n\r\n  API_KEY='secret_a.B-1'  # work\r\n"),
        (LAMBDA, "api_key\u00a0=\tsecret_a.B-1\n".encode("utf-16")),
        (RUNPOD, '[other]\napi_key = "no"\n[default]\napi_key = "secret_a.B-1"\n'),
        (RUNPOD, "\ufeffapikey = 'secret_a.B-1'\r\napiurl = 'x'\r\n"),
        (RUNPOD, 'apiKey = "secret_a.B-1"\n[default]\napi_key = ""\n'),
    ],
)
def test_files_are_read_as_people_and_their_tools_write_them(source, content, tmp_path):
    assert find(source, tmp_path, content).secret == "secret_a.B-1"


@pytest.mark.parametrize(
    ("source", "content", "cause"),
    [
        (LAMBDA, "api_key =\nsecret_a", "holds no API key"),
        (LAMBDA, "api_key = secret_a\napi_key = secret_b", "several API keys"),
        (LAMBDA, "api_key = secret_a and more", "characters that no key has"),
        (RUNPOD, "[default]\napi_key = secret_a\n", "not valid TOML at line 2"),
        (RUNPOD, '[work]\napi_key = "secret_a"', "holds no API key"),
    ],
)
def test_a_bad_file_is_named_with_its_fault_and_never_quoted(source, content, cause, tmp_path):
    with pytest.raises(BadCredentials, match=cause) as refused:
        find(source, tmp_path, content)
    assert f"~/{source.file}" in refused.value.message
    assert "secret_" not in str(refused.value)


@pytest.mark.parametrize("source", [LAMBDA, RUNPOD], ids=["lambda", "runpod"])
def test_the_variable_wins_and_without_either_the_fix_names_the_file(source, tmp_path):
    with pytest.raises(NotSetUp) as absent:
        find(source, tmp_path, None)
    assert source.file in absent.value.fix
    key = find(source, tmp_path, 'api_key = "other"', **{source.variable: "secret_a\n"})
    assert key.secret == "secret_a"
    assert "secret_a" not in repr(key)
