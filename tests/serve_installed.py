"""`python -m tests.serve_installed PROGRAM`: an installed `headrace` must serve on its kernels."""

import os
import sys
import tempfile

from tests.server.running_server import RunningServer
from tests.tiny_models import real_or_random_llama


def main(program):
    with tempfile.TemporaryDirectory() as elsewhere:
        folder = real_or_random_llama(elsewhere)
        os.chdir(elsewhere)
        with RunningServer(folder, "--served-model-name=tiny", program=[program]) as server:
            path = server.wait_until_ready().wait_for_output(r"tuned path, .*")[0]
            text = server.long_answer(tokens=12, temperature=0)
            server.http.get("/ui/main.js").raise_for_status()
    assert text
    assert "portable" not in path
    print(f"{program}: {path}: {text!r}")


if __name__ == "__main__":
    main(sys.argv[1])
