"""GitHub's releases, assets, references and workflow runs, written from the documentation of its REST API."""

import hashlib
import json
import re
from itertools import count
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "github-secret-5678"


class GitHub:
    def __init__(self):
        self.url = ""
        self.releases, self.assets, self.tags = {}, {}, {}
        self.runs = {}
        self.requests = []
        self.states_digests = True
        self.upload_fault = lambda _name: None
        """Returns the status with which an upload fails, or "rate limit"."""
        self._ids = count(1)

    @property
    def env(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "acme/demo", "GITHUB_TOKEN": TOKEN}

    @property
    def changes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def release(self, tag):
        (found,) = [each for each in self.releases.values() if each["tag_name"] == tag]
        return found

    def files(self, tag):
        return {each["name"]: each["content"] for each in self._assets_of(self.release(tag)["id"])}

    def add_release(self, **fields):
        number = next(self._ids)
        upload_url = f"{self.url}/uploads/{number}/assets{{?name,label}}"
        self.releases[number] = {"id": number, "upload_url": upload_url, "draft": False, "prerelease": False}
        return self._update(number, {"body": None, "target_commitish": "main"} | fields)

    def add_run(self, gate_steps, artifacts, **fields):
        """`gate_steps` has the conclusion of each step of `status`. `artifacts` says whether each has expired."""
        number = next(self._ids)
        run = {"id": number, "path": ".github/workflows/gpuwheel.yml", "event": "push", "head_branch": "main"}
        run |= {"status": "completed", "conclusion": "success", "repository": {"id": 1}, "head_repository": {"id": 1}}
        steps = [{"name": name, "conclusion": conclusion} for name, conclusion in gate_steps.items()]
        self.runs[number] = {
            "run": run | fields,
            "jobs": [{"name": "plan", "steps": []}, {"name": "status", "steps": steps}],
            "artifacts": [{"name": name, "expired": expired} for name, expired in artifacts.items()],
        }
        return number

    def answer(self, method, target, headers, body):
        self.requests.append((method, target))
        parts = urlsplit(target)
        path, query = unquote(parts.path), {key: values[0] for key, values in parse_qs(parts.query).items()}
        if match := re.fullmatch(r"/acme/demo/releases/download/([^/]+)/(.+)", path):
            return 200, {"Content-Type": "application/octet-stream"}, self.files(match[1])[match[2]]
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return _json(401, {"message": "Bad credentials"})
        if match := re.fullmatch(r"/uploads/(\d+)/assets", path):
            return self._upload(int(match[1]), query["name"], body)
        route, fields = path.removeprefix("/repos/acme/demo/").split("/"), json.loads(body or "{}")
        if route[0] == "actions":
            return self._actions(route[1:], query)
        return self._references(method, route, fields) if route[0] == "git" else self._api(method, route, query, fields)

    def _api(self, method, route, query, fields):
        match method, *route:
            case "GET", "releases", "tags", tag:
                found = [each for each in self.releases.values() if each["tag_name"] == tag and not each["draft"]]
                return _json(200, found[0]) if found else _NOT_FOUND
            case "GET", "releases":
                return _page(list(self.releases.values()), query)
            case "POST", "releases":
                return _json(201, self.add_release(**fields))
            case "PATCH", "releases", number:
                return _json(200, self._update(int(number), fields))
            case "GET", "releases", "assets", number:
                return 200, {}, self.assets[int(number)]["content"]
            case "DELETE", "releases", "assets", number:
                del self.assets[int(number)]
                return 204, {}, b""
            case "GET", "releases", number, "assets":
                return _page([self._shown(each) for each in self._assets_of(int(number))], query)
        return _NOT_FOUND

    def _actions(self, route, query):
        match route:
            case "workflows", file, "runs":
                runs = [each["run"] for each in reversed(self.runs.values())]
                found = [run for run in runs if run["path"].endswith(f"/{file}") and _is_selected(run, query)]
                return _json(200, {"total_count": len(found), "workflow_runs": _slice(found, query)})
            case "runs", number if int(number) in self.runs:
                return _json(200, self.runs[int(number)]["run"])
            case "runs", number, "jobs" | "artifacts" as kind:
                items = self.runs[int(number)][kind]
                return _json(200, {"total_count": len(items), kind: _slice(items, query)})
        return _NOT_FOUND

    def _references(self, method, route, fields):
        match method, *route:
            case "GET", "git", "ref", "tags", tag if tag in self.tags:
                return _json(200, {"ref": f"refs/tags/{tag}", "object": {"sha": self.tags[tag], "type": "commit"}})
            case "PATCH", "git", "refs", "tags", tag if tag in self.tags and fields.get("force"):
                self.tags[tag] = fields["sha"]
                return _json(200, {})
            case "POST", "git", "refs" if (tag := fields["ref"].removeprefix("refs/tags/")) not in self.tags:
                self.tags[tag] = fields["sha"]
                return _json(201, {})
        return _NOT_FOUND if method == "GET" else _json(422, {"message": "Validation Failed"})

    def _update(self, number, fields):
        release = self.releases[number]
        release |= fields
        page = "untagged-0123" if release["draft"] else release["tag_name"]
        release["html_url"] = f"{self.url}/acme/demo/releases/tag/{page}"
        if not release["draft"]:
            self.tags.setdefault(release["tag_name"], release["target_commitish"])
        return release

    def _upload(self, release, name, content):
        name = re.sub(r"[^\w.+-]", ".", name)
        if any(each["name"] == name for each in self._assets_of(release)):
            return _json(422, {"message": "Validation Failed", "errors": [{"code": "already_exists"}]})
        number, fault = next(self._ids), self.upload_fault(name)
        if fault == "rate limit":
            return 403, {"Retry-After": 1}, b'{"message": "You have exceeded a secondary rate limit"}'
        asset = {"id": number, "release": release, "name": name, "state": "uploaded", "content": content}
        if fault:
            self.assets[number] = asset | {"state": "starter", "content": b""}
            return _json(fault, {"message": "The upload failed"})
        self.assets[number] = asset
        return _json(201, self._shown(asset))

    def _assets_of(self, release):
        return [each for each in self.assets.values() if each["release"] == release]

    def _shown(self, asset):
        digest = f"sha256:{hashlib.sha256(asset['content']).hexdigest()}" if self.states_digests else None
        return {key: asset[key] for key in ("id", "name", "state")} | {"size": len(asset["content"]), "digest": digest}


def _json(status, document):
    return status, {"Content-Type": "application/json"}, json.dumps(document).encode()


def _is_selected(run, query):
    values = {
        "head_sha": [run["head_sha"]],
        "branch": [run["head_branch"]],
        "status": [run["status"], run["conclusion"]],
    }
    return all(query[name] in values[name] for name in values.keys() & query)


def _page(items, query):
    return _json(200, _slice(items, query))


def _slice(items, query):
    size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
    return items[size * (number - 1) : size * number]


_NOT_FOUND = _json(404, {"message": "Not Found"})
