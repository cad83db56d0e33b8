import base64
import email
import hashlib
import json
import zipfile

from gpuwheel import api

TAG = "py3-none-manylinux_2_28_x86_64"
HOPPER = {"h100": "sm_90", "h200": "sm_90"}
PROMISE = {"cuda12.8": {"v100": "sm_70", **HOPPER}, "cuda13.0": HOPPER}


def make_wheel(
    folder,
    files,
    *,
    name="demo",
    version="1.0",
    tag=TAG,
    wheel_tag=None,
    metadata=(),
    metadata_version="2.1",
    metadata_text=None,
    unrecorded=None,
):
    """Write a wheel without gpuwheel's help. `unrecorded` members replace or join the recorded ones."""
    stem = f"{name.replace('-', '_')}-{version}"
    members = {path: content if isinstance(content, bytes) else content.encode() for path, content in files.items()}
    fields = [f"Metadata-Version: {metadata_version}", f"Name: {name}", f"Version: {version}", *metadata]
    members[f"{stem}.dist-info/METADATA"] = (metadata_text or "\n".join([*fields, ""])).encode()
    members[f"{stem}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {wheel_tag or tag}\n".encode()
    )
    rows = [f'"{path}",sha256={_digest(content)},{len(content)}\n' for path, content in members.items()]
    members[f"{stem}.dist-info/RECORD"] = ("".join(rows) + f"{stem}.dist-info/RECORD,,\n").encode()

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for member, content in (members | (unrecorded or {})).items():
            if content is not None:
                archive.writestr(member, content)
    return path


def stamped_wheel(folder, files=None, metadata=(), *, name="demo", promise=PROMISE, with_init=True, **test):
    """Write a wheel with gpuwheel's stamp. The other keywords are its test settings."""
    stamp = {"format": 1, "project": "demo", "cell": "wheel", "toolkit": None, "pythons": [], "gpus": promise}
    members = {"demo/__init__.py": "ORIGIN = 'wheel'"} if with_init else {}
    members |= files or {}
    members[f"{name.replace('-', '_')}-1.0.dist-info/gpuwheel.json"] = json.dumps(stamp | {"test": test})
    return make_wheel(folder, members, name=name, metadata=metadata)


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return email.message_from_bytes(archive.read(name))


def audited(path, **options):
    (report,) = api.audit(path, **options).files
    return report


def audited_bytes(folder, content, name="libdemo.so", **options):
    (folder / name).write_bytes(content)
    return audited(folder / name, **options)


def codes(report, severity="error"):
    return {finding.code for finding in report.findings if finding.severity == severity}


def finding(report, code):
    (found,) = [each for each in report.findings if each.code == code]
    return found


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
