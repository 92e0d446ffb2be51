"""What Helm and Compose make of the files in deploy/."""

import json
import os
import shutil
import subprocess

import yaml

from tests.deploy.containers import DEPLOY
from tests.requirements import require

CHART = DEPLOY / "helm/headrace"


def run(program, *arguments, stdin=None, **variables):
    require(shutil.which(program), f"{program}, from .ci/install-programs")
    return subprocess.run(
        [program, *map(str, arguments)],
        input=stdin,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def output_of(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def helm_template(values, release="chat"):
    return run("helm", "template", release, CHART, "-n", "lab", "-f-", stdin=json.dumps(values))


def rendered(values, release="chat"):
    """The chart's objects, by kind and name."""
    done = helm_template(values, release)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def compose_services(**variables):
    command = "docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json"
    return json.loads(output_of(*command, **variables))["services"]
