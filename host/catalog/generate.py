#!/usr/bin/env python3
"""Writes catalog.json.gz from the installed packages moto (specs, offerings) and apache-libcloud (prices).

Libcloud's prices are often zero, stray or missing, so each is checked against its family and repaired.
All of them are estimates. Install tests/requirements.txt, then run this with no arguments.
"""

import gzip
import importlib.util
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

Json = dict[str, Any]
Prices = dict[str, float]

FORMAT_VERSION = 1
BASE_REGION = "us-east-1"
STRAY = 0.02
"""A price this far from what its family implies is replaced."""
NEWER_GENERATION_MARKUP = 1.1
EXTRA_FEATURE_MARKUP = 1.35
"""For each letter, such as d for local disks, that the relative lacks."""
UNKNOWN_FAMILY_MARKUP = 1.5
"""Erring high keeps a type whose price is a guess from being chosen for its price."""


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SystemExit(f"{name} is not installed; install tests/requirements.txt")
    return Path(spec.origin).parent


def read_gzip(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def device(found: Json) -> Json:
    return {
        "manufacturer": found.get("Manufacturer", "AWS"),
        "name": found["Name"],
        "count": found.get("Count", 0),
        "memoryMib": found.get("MemoryInfo", {}).get("SizeInMiB", 0),
        "cores": found.get("CoreInfo", {}).get("Count", 0),
    }


def hardware(spec: Json) -> Json:
    network, ebs, processor = spec["NetworkInfo"], spec["EbsInfo"], spec["ProcessorInfo"]
    cards, store = network["NetworkCards"], spec.get("InstanceStorageInfo", {})
    default_card = next(card for card in cards if card["NetworkCardIndex"] == network["DefaultNetworkCardIndex"])
    gpus = spec.get("GpuInfo", {}).get("Gpus", [])
    accelerators = spec.get("NeuronInfo", {}).get("NeuronDevices") or spec.get("InferenceAcceleratorInfo", {}).get(
        "Accelerators", []
    )
    optimized = ebs.get("EbsOptimizedInfo", {}) if ebs.get("EbsOptimizedSupport") == "default" else {}
    fields = {
        "name": spec["InstanceType"],
        "vcpus": spec["VCpuInfo"]["DefaultVCpus"],
        "memoryMib": spec["MemoryInfo"]["SizeInMiB"],
        "architecture": "arm64" if "arm64" in processor["SupportedArchitectures"] else "amd64",
        "hypervisor": spec.get("Hypervisor", "metal"),
        "cpuManufacturer": processor.get("Manufacturer", ""),
        "clockMhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000),
        "networkInterfaces": default_card["MaximumNetworkInterfaces"],
        "otherCards": [card["MaximumNetworkInterfaces"] for card in cards if card is not default_card],
        "lacksEna": network["EnaSupport"] == "unsupported",
        "addressesPerInterface": network["Ipv4AddressesPerInterface"],
        "networkMbps": baseline_mbps(network),
        "encryptionInTransit": network.get("EncryptionInTransitSupported", False),
        "efaInterfaces": network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        "ebsMbps": optimized.get("MaximumBandwidthInMbps", 0),
        "ebsAttachments": ebs.get("MaximumEbsAttachments", 0),
        "ebsAttachmentsShared": ebs.get("AttachmentLimitType") == "shared",
        "instanceStoreGb": store.get("TotalSizeInGB", 0),
        "instanceStoreNvme": store.get("NvmeSupport", "unsupported") != "unsupported",
        "gpu": device(gpus[0]) if gpus else None,
        "accelerator": device(accelerators[0]) if accelerators else None,
        "onDemandOnly": "spot" not in spec["SupportedUsageClasses"],
        "lacksClustering": "cluster" not in spec["PlacementGroupInfo"]["SupportedStrategies"],
        "nestedVirtualization": "nested-virtualization" in processor.get("SupportedFeatures", []),
        "enclaves": spec.get("NitroEnclavesSupport") == "supported",
    }
    return {key: value for key, value in fields.items() if value}


def baseline_mbps(network: Json) -> int:
    """Several cards share the instance's advertised total, which their own figures can add up to more than."""
    total = re.fullmatch(r"([\d.]+) Gigabit", network["NetworkPerformance"])
    cards = sum(card.get("BaselineBandwidthInGbps", 0) for card in network["NetworkCards"])
    return round(1000 * (float(total[1]) if total and len(network["NetworkCards"]) > 1 else cards))


def family(name: str) -> str:
    return name.split(".")[0]


def accelerators(kind: Json) -> int:
    return int((kind.get("gpu") or kind.get("accelerator") or {}).get("count", 0))


def is_linear(kind: Json) -> bool:
    """Whether its family's prices go by size. Those with GPUs or accelerators go by their number too."""
    return "gpu" not in kind and "accelerator" not in kind


def family_rate(rates: list[float]) -> float:
    """Libcloud's errors are surcharges, so a lower rate that several sizes agree on beats the median."""
    for rate in sorted(rates):
        agreeing = [other for other in rates if rate <= other <= rate * (1 + STRAY / 2)]
        if len(agreeing) >= 2 and rate >= median(rates) / 1.15:
            return median(agreeing)
    return median(rates)


def repair_within_families(types: dict[str, Json], listed: Prices) -> Prices:
    members = defaultdict(list)
    for name, kind in types.items():
        members[family(name)].append(kind)
    prices = {}
    for kinds in members.values():
        priced = [kind for kind in kinds if kind["name"] in listed]
        if not priced:
            continue
        rate = family_rate([listed[kind["name"]] / kind["memoryMib"] for kind in priced])
        for kind in kinds:
            own, implied = listed.get(kind["name"]), rate * kind["memoryMib"]
            if not is_linear(kind):
                nearest = min(priced, key=lambda other: abs(other["memoryMib"] - kind["memoryMib"]))
                implied = own or listed[nearest["name"]] * kind["memoryMib"] / nearest["memoryMib"]
            prices[kind["name"]] = own if own and abs(own / implied - 1) <= STRAY else implied
    return prices


def estimate(kind: Json, types: dict[str, Json], known: Prices) -> float:
    """For a family with no price anywhere: from its closest older relative, or else from the nearest hardware."""
    parts = re.fullmatch(r"([a-z]+)(\d+)(.*)", family(kind["name"]))
    if parts and is_linear(kind):
        category, generation, suffix = parts[1], int(parts[2]), parts[3].removesuffix("-flex")
        for shorter in range(len(suffix), -1, -1):
            for older in range(generation, 0, -1):
                relatives = [name for name in known if family(name) == f"{category}{older}{suffix[:shorter]}"]
                if relatives:
                    per_mib = median(known[name] / types[name]["memoryMib"] for name in relatives)
                    markup = NEWER_GENERATION_MARKUP ** (generation - older)
                    markup *= EXTRA_FEATURE_MARKUP ** (len(suffix) - shorter)
                    return float(per_mib * kind["memoryMib"] * markup)

    def distance(name: str) -> float:
        other = types[name]
        ratios = [kind[field] / other[field] for field in ("vcpus", "memoryMib")]
        ratios.append((accelerators(kind) + 1) / (accelerators(other) + 1))
        return float(sum(max(ratio, 1 / ratio) for ratio in ratios) + 100 * (is_linear(kind) != is_linear(other)))

    nearest = min(sorted(known), key=distance)
    scale = max(1.0, *(kind[field] / types[nearest][field] for field in ("vcpus", "memoryMib")))
    return float(known[nearest] * scale * UNKNOWN_FAMILY_MARKUP)


def main() -> None:
    resources = package_folder("moto") / "ec2/resources"
    specs = read_gzip(resources / "instance_types.json.gz")
    usable = {"x86_64", "arm64"}
    types = {
        name: hardware(spec)
        for name, spec in sorted(specs.items())
        if usable & set(spec["ProcessorInfo"]["SupportedArchitectures"])
    }
    table = json.loads((package_folder("libcloud") / "data/pricing.json").read_text())["compute"]["ec2_linux"]
    files = sorted((resources / "instance_type_offerings/availability-zone").glob("*.json.gz"))
    offerings = {path.name.removesuffix(".json.gz"): read_gzip(path) for path in files}
    repaired = {
        region: repair_within_families(
            types, {name: float(row[region]) for name, row in table.items() if float(row.get(region, 0)) > 0}
        )
        for region in offerings
    }

    base = dict(repaired[BASE_REGION])
    levels = {
        region: median([prices[name] / base[name] for name in prices if name in base] or [1.2])
        for region, prices in repaired.items()
    }
    for name in types.keys() - base.keys():
        if elsewhere := [prices[name] / levels[region] for region, prices in repaired.items() if name in prices]:
            base[name] = median(elsewhere)
    base |= {name: estimate(types[name], types, base) for name in types.keys() - base.keys()}

    regions = {}
    for region, rows in offerings.items():
        zones = sorted({row["Location"] for row in rows if re.fullmatch(region + "[a-z]", row["Location"])})
        offered: dict[str, int] = defaultdict(int)
        for row in rows:
            if row["Location"] in zones:
                offered[row["InstanceType"]] |= 1 << zones.index(row["Location"])
        prices = {name: repaired[region].get(name, base[name] * levels[region]) for name in types}
        regions[region] = {
            "zones": zones,
            "zoneBits": [offered[name] for name in types],
            "prices": [float(f"{prices[name]:.4g}") for name in types],
        }

    catalog = {"version": FORMAT_VERSION, "types": list(types.values()), "regions": regions}
    text = json.dumps(catalog, separators=(",", ":"))
    (Path(__file__).parent / "catalog.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"{len(types)} instance types in {len(regions)} regions")


if __name__ == "__main__":
    main()
