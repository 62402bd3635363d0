"""What a pod's start adds to an image that has sshd and Python, but little else."""

import pytest

from skytui.model.resources import Resources

SPARSE = r"""
rm -f /usr/bin/sudo /etc/ssl/certs/ca-certificates.crt
cat >/usr/bin/apt-get <<'END'
#!/bin/sh
case " $* " in *" ca-certificates "*) ;; *) exit ;; esac
[ -e /tried ] || { touch /tried; exit 100; }
mkdir -p /etc/ssl/certs && echo certificates >/etc/ssl/certs/ca-certificates.crt
END
printf '#!/bin/sh\necho uv "$@"\n' | tee /tmp/uv >/tmp/uvx
chmod +x /usr/bin/apt-get
tar -C /tmp -czf /uv.tar.gz uv uvx
"""


@pytest.mark.parametrize(("chosen", "conda"), [(None, b"function\n"), ("docker:runpod/base:1.0.2-ubuntu2404", b"")])
def test_it_gets_certificates_from_a_server_that_fails_once_and_uv_and_sudo(sky, chosen, conda):
    bed, box = sky.open("runpod"), sky.box
    for image in bed.images.values():
        image["build"] = SPARSE
    box.always_configure(provision={"uv_url": "file:///uv.tar.gz"})
    box.launch(
        "a",
        "runpod",
        Resources(image_id=chosen),
        run="sudo -E cat /etc/ssl/certs/ca-certificates.crt; uv sync 2>/dev/null; type -t conda; true",
    )
    assert box.output("a") == b"certificates\nuv sync\n" + conda
