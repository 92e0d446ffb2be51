"""The files in deploy/, as the linters and schemas of their formats see them."""

import kubernetes_validate
import pytest
import yaml

from headrace import __version__
from headrace.cli.flags import parse_interpreters
from headrace.workers.environments import ENGINES
from tests.deploy.containers import DEPLOY, read_dockerfile
from tests.deploy.rendering import CHART, helm_template, output_of, rendered, run

POOLS = yaml.safe_load((DEPLOY / "helm/gpu-pools.yaml").read_text())
EVERYTHING = {
    "modelRepository": "s3://models/live",
    "imagePullSecrets": [{"name": "pull"}],
    "server": {
        "gpus": 1,
        "runtimeClassName": "nvidia",
        "storageClassName": "fast",
        "resources": {"limits": {"memory": "8Gi"}},
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "autoscaling": {"maxReplicas": 3},
    },
    "workerPools": {"a": {"model": "/w/a", "servedModelName": "a", "maxSurge": 0, "replicas": 0}},
    "secrets": {"existing": "ours", "keyFile": "keys", "tls": "certificate"},
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "envFrom": [{"secretRef": {"name": "bucket"}}],
    "volumes": [{"name": "w", "persistentVolumeClaim": {"claimName": "w"}}],
    "volumeMounts": [{"name": "w", "mountPath": "/w"}],
    "serviceAccountName": "reader",
    "monitoring": {"podMonitor": True, "prometheusUrl": "http://prometheus:9090"},
}


def test_the_linters_find_nothing():
    dockerfiles = sorted(DEPLOY.glob("docker/*.Dockerfile"))
    assert len(dockerfiles) == 3
    assert output_of("hadolint", *dockerfiles) == ""
    assert output_of("shellcheck", DEPLOY / "docker/install") == ""
    assert "0 chart(s) failed" in output_of(
        "helm", "lint", "--strict", CHART, "-f", DEPLOY / "helm/gpu-pools.yaml"
    )


@pytest.mark.parametrize(("name", "engine"), [("vllm", "vllm"), ("tensorrt-llm", "tensorrtllm")])
def test_an_engines_image_has_the_release_that_its_worker_is_written_against(name, engine):
    dockerfile = read_dockerfile(name)
    assert dockerfile.baseimage.endswith(ENGINES[engine].release)
    assert parse_interpreters([dockerfile.envs["HEADRACE_ENGINE_PYTHON"]]) == {engine: "python3"}


def test_the_chart_and_the_runtime_are_of_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    for file in (CHART / "values.yaml", DEPLOY / "kserve/runtime.yaml"):
        assert f"image: headrace:{__version__}\n" in file.read_text()


@pytest.mark.parametrize("values", [{"model": "m", "server": {"storage": ""}}, POOLS, EVERYTHING])
def test_the_charts_objects_fit_the_schemas_of_kubernetes(values):
    objects = rendered(values)
    for (kind, _), each in objects.items():
        if kind not in ("PodMonitor", "ScaledObject"):
            kubernetes_validate.validate(each, "1.34", strict=True)
        if kind in ("StatefulSet", "Deployment"):
            pod = each["spec"]["template"]["spec"]
            claims = [claim["metadata"] for claim in each["spec"].get("volumeClaimTemplates", ())]
            mounts = pod["containers"][0]["volumeMounts"]
            assert sorted(m["name"] for m in mounts) == sorted(
                volume["name"] for volume in pod["volumes"] + claims
            )
        if kind == "ScaledObject":
            target = each["spec"]["scaleTargetRef"]
            assert "replicas" not in objects[target["kind"], target["name"]]["spec"]


def test_a_pool_gets_its_gpus_and_none_of_the_clients_keys():
    pod = rendered(POOLS)["Deployment", "chat-headrace-h100"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 2}}
    assert [each["name"] for each in container["env"]] == ["HEADRACE_JOIN_SECRET"]


def test_a_pool_can_name_its_container_runtime():
    values = {"model": "m", "workerPools": {"a": {"runtimeClassName": "nvidia"}}}
    pod = rendered(values)["Deployment", "chat-headrace-a"]["spec"]["template"]["spec"]
    assert pod["runtimeClassName"] == "nvidia"


def test_the_longest_names_leave_room_for_kedas_prefix():
    values = POOLS | {"workerPools": {"p" * 15: POOLS["workerPools"]["h100"]}}
    (name,) = (name for kind, name in rendered(values, "r" * 53) if kind == "ScaledObject")
    assert len(f"keda-hpa-{name}") <= 63


def test_a_models_name_stays_one_argument():
    name = 'a: b # "c"\n- --allow-unauthenticated'
    server = rendered({"model": name})["StatefulSet", "chat-headrace"]
    assert server["spec"]["template"]["spec"]["containers"][0]["args"][:2] == ["serve", name]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "set either model or modelRepository"),
        ({"model": "m", "modelRepository": "/r"}, "set either model or modelRepository"),
        ({"model": "m", "workerPools": {"a": {"gpu": 1}}}, "'gpu' not allowed"),
        ({"modelRepository": "/r", "workerPools": {"a": {}}}, "set workerPools.a.model"),
        ({"model": "m", "server": {"autoscaling": {"maxReplicas": 2}}}, "monitoring.prometheusUrl"),
        (POOLS | {"server": {"replicas": 3, "autoscaling": {"maxReplicas": 2}}}, "less than"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, cause):
    done = helm_template(values)
    assert done.returncode
    assert cause in done.stderr


def test_compose_does_not_start_without_a_key():
    arguments = "-f", DEPLOY / "compose.yaml", "config"
    done = run("docker-compose", *arguments, HEADRACE_API_KEY="", HEADRACE_JOIN_SECRET="s")
    assert done.returncode
    assert "HEADRACE_API_KEY" in done.stderr


def test_the_kserve_runtimes_container_fits_the_schema_of_a_pod():
    spec = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": spec["containers"]}}
    assert kubernetes_validate.validate(pod, "1.34", strict=True) == "1.34"
