"""What Docker and a kubelet would make of the rendered files, set up in a `Lab`."""

import base64
import json
from types import SimpleNamespace

import yaml

from lab import IMAGE, Container
from tools import output_of

_LOCALHOST = "127.0.0.1 localhost\n"
# Grafana cannot be installed here. Its container is a place on the network to ask Prometheus from.
_OTHER_IMAGES = {"prom/prometheus": (["prometheus"], "65534"), "grafana/grafana": (["true"], "472")}


def _image_defaults(image):
    return _OTHER_IMAGES.get(image.partition(":")[0], (json.loads(IMAGE["ENTRYPOINT"]), IMAGE["USER"]))


def read_compose(file):
    return json.loads(output_of("docker-compose", "-f", file, "config", "--format", "json"))


def set_up_compose(lab, project):
    services = project["services"]
    for name, service in services.items():
        entrypoint, user = _image_defaults(service["image"])
        command = (service.get("entrypoint") or entrypoint) + (service.get("command") or [])
        container = Container(name, command, service.get("user", user), service.get("environment", {}))
        container.capabilities = service.get("cap_add", [])
        for volume in service["volumes"]:
            source = volume["source"].replace("$$", "$")
            if volume["type"] == "volume":
                # A new volume takes the owner of the image's folder, which only Prometheus's image has.
                source = lab.directory(source, owner=int(user) if name == "prometheus" else 0)
            container.mounts[volume["target"]] = source, volume.get("read_only", False)
        lab.add(container, service.get("networks", {}))
    for name, service in services.items():
        hosts = [
            f"{address} {other} {' '.join(services[other]['networks'][network].get('aliases', []))}\n"
            for other, container in lab.containers.items()
            for network, address in container.addresses.items()
            if network in service.get("networks", {})
        ]
        lab.give_file(name, "/etc/hosts", _LOCALHOST + "".join(hosts))


def read_kustomization(folder):
    objects = list(yaml.safe_load_all(output_of("kubectl", "kustomize", folder)))
    by_kind = {}
    for it in objects:
        by_kind.setdefault(it["kind"], {})[it["metadata"]["name"]] = it
    return by_kind


def pods_of(objects):
    for name, workload in (objects["Job"] | objects.get("Deployment", {})).items():
        spec = workload["spec"]
        is_indexed = spec.get("completionMode") == "Indexed"
        for index in range(spec.get("completions", 1)):
            template = spec["template"]
            hostname = f"{name}-{index}" if is_indexed else name
            yield SimpleNamespace(
                name=hostname, index=index, labels=template["metadata"]["labels"], spec=template["spec"]
            )


def _files_of(volume, objects):
    sources = volume["projected"]["sources"] if "projected" in volume else [volume]
    for source in sources:
        if reference := source.get("secret"):
            secret = objects["Secret"][reference.get("secretName") or reference["name"]]
            data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        elif reference := source.get("configMap"):
            data = objects["ConfigMap"][reference["name"]]["data"]
        else:
            continue
        for item in reference.get("items") or [{"key": key, "path": key} for key in data]:
            yield item["path"], data[item["key"]]


def _expanded(text, environment):
    for key, value in environment.items():
        text = text.replace(f"$({key})", value)
    return text


def _container_of(lab, pod, objects):
    (spec,), security = pod.spec["containers"], pod.spec["securityContext"]
    environment = {it["name"]: it.get("value", str(pod.index)) for it in spec.get("env", [])}
    command = _image_defaults(spec["image"])[0] + [_expanded(it, environment) for it in spec.get("args", [])]
    container = Container(pod.name, command, f"{security['runAsUser']}:{security['runAsGroup']}", environment)
    volumes = {volume["name"]: volume for volume in pod.spec["volumes"]}
    for mount in spec["volumeMounts"]:
        volume = volumes[mount["name"]]
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = lab.directory(claim or f"{pod.name}-{mount['name']}", owner=security["fsGroup"])
        for path, text in _files_of(volume, objects):
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        inside = _expanded(mount.get("subPathExpr", ""), environment)
        if mount["mountPath"] != "/tmp":  # the lab gives every container its own
            container.mounts[mount["mountPath"]] = folder / inside, mount["readOnly"]
    return container


def _selects(selector, pod):
    excluded = any(pod.labels.get(it["key"]) in it["values"] for it in selector.get("matchExpressions", []))
    assert all(it["operator"] == "NotIn" for it in selector.get("matchExpressions", []))
    return selector.get("matchLabels", {}).items() <= pod.labels.items() and not excluded


def _firewall(pod, pods, address_of, policies, namespace):
    """The NetworkPolicies that select a Pod, as nftables rules."""
    chains = []
    for direction, hook, side, field in [("ingress", "input", "from", "saddr"), ("egress", "output", "to", "daddr")]:
        rules = ["ct state established,related accept", "ip daddr 127.0.0.1 accept"]
        mine = [it["spec"] for it in policies if _selects(it["spec"]["podSelector"], pod)]
        for rule in (rule for policy in mine for rule in policy.get(direction, [])):
            here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
            peers = [peer["podSelector"] for peer in rule.get(side, []) if peer.get("namespaceSelector", here) == here]
            matches = [f"ip {field} {address_of(it)}" for it in pods if any(_selects(peer, it) for peer in peers)]
            for match in matches if rule.get(side) else [""]:
                rules += [f"{match} {port['protocol'].lower()} dport {port['port']} accept" for port in rule["ports"]]
        rules += ["meta l4proto tcp reject with tcp reset", "drop"] if mine else []
        chains.append("\n".join([f"chain {hook} {{ type filter hook {hook} priority 0;", *rules, "}"]))
    return "\n".join(["table ip policies {", *chains, "}", ""])


def set_up_cluster(lab, objects, namespace):
    pods, domain = list(pods_of(objects)), f"{namespace}.svc.cluster.local"
    for pod in pods:
        lab.add(_container_of(lab, pod, objects), ["cluster"])

    def address_of(pod):
        return lab.containers[pod.name].addresses["cluster"]

    records = []
    for name, service in objects.get("Service", {}).items():
        for pod in (pod for pod in pods if _selects({"matchLabels": service["spec"]["selector"]}, pod)):
            records.append(f"{address_of(pod)} {name}.{domain}\n")
            if pod.spec.get("subdomain") == name and service["spec"].get("clusterIP") == "None":
                records.append(f"{address_of(pod)} {pod.name}.{name}.{domain}\n")
    dns = Container("dns", ["dnsmasq", "--no-daemon", "--no-resolv", "--local=/#/"], "0")
    dns.capabilities = ["NET_BIND_SERVICE"]
    lab.add(dns, ["cluster"])
    lab.give_file("dns", "/etc/hosts", "".join(records))
    lab.give_file("dns", "/etc/passwd", "nobody:x:65534:65534::/:\n")
    lab.start("dns")
    for pod in pods:
        lab.give_file(pod.name, "/etc/hosts", _LOCALHOST)
        resolver = f"nameserver {dns.addresses['cluster']}\nsearch {domain} svc.cluster.local\noptions ndots:5\n"
        lab.give_file(pod.name, "/etc/resolv.conf", resolver)
        rules = _firewall(pod, pods, address_of, objects["NetworkPolicy"].values(), namespace)
        lab.on_network_of(pod.name, "nft", "-f", "-", input=rules)
    return pods
