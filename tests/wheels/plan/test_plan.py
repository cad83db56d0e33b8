import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.views.plan import plan_json
from support.cli import gpuwheel, write_files


@pytest.fixture
def plan(tmp_path):
    def make(table):
        return make_plan(load_config(write_files(tmp_path, {"pyproject.toml": f"[tool.gpuwheel]\n{table}"})))

    return make


def targets(plan):
    return [" ".join(cell.code.reasons) for cell in plan.builds if cell.code]


@pytest.mark.parametrize(
    ("cuda", "gpus", "expected"),
    [
        ("13.0", ["t4", "h100", "rtx5090"], "sm_75 sm_90 sm_120 compute_120"),
        ("13.0", ["l4", "a100", "a10"], "sm_80 sm_86 sm_89 compute_89"),
        ("12.8", ["v100", "t4"], "sm_70 sm_75 compute_75"),
        ("13.0", ["h100", "h200"], "sm_90 compute_90"),
        ("13.0", ["l4", "rtx3090"], "sm_86 sm_89 compute_89"),
        ("13.0", ["a100", "orin", "l4"], "sm_80 sm_87 sm_89 compute_89"),
        ("13.0", ["b300"], "sm_103 compute_103"),
        ("12.8", ["b300", "gb10"], "sm_100 sm_120 compute_120"),
        ("12.8", ["thor"], "sm_101 compute_101"),
        ("13.0", ["thor"], "sm_110 compute_110"),
    ],
)
def test_each_gpu_gets_its_own_capability_or_the_nearest(plan, cuda, gpus, expected):
    assert targets(plan(f"cuda = [{cuda}]\ngpus = {gpus}")) == [expected]


def test_the_reason_says_when_a_gpu_gets_only_the_nearest_code(plan):
    (cell,) = plan('cuda = ["12.8"]\ngpus = ["b200", "b300"]').builds
    assert cell.code.reasons["sm_100"] == "for b200, b300 (the nearest, since CUDA 12.8 cannot compile sm_103)"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('gpus = ["v100", "t4"]', {}),
        ('gpus = ["thor"]', {}),
        ('gpus = ["v100", "t4"]\narchitectures = ["sm_70"]', {"t4": "sm_70"}),
        ('gpus = ["l4"]\narchitectures = ["sm_80", "sm_86", "compute_89"]', {"l4": "sm_86"}),
        ('gpus = ["a100", "h100"]\narchitectures = ["compute_80"]', {"h100": "compute_80"}),
    ],
)
def test_the_plan_names_the_gpus_that_run_older_code(plan, table, expected):
    assert plan_json(plan(f'cuda = ["12.8"]\n{table}'))["builds"][0]["older_code"] == expected


def test_the_terminal_says_what_an_older_architecture_costs(tmp_path):
    table = '[tool.gpuwheel]\ncuda = ["12.8"]\ngpus = ["v100", "t4"]\narchitectures = ["sm_70"]'
    shown = gpuwheel("plan", cwd=write_files(tmp_path, {"pyproject.toml": table})).out
    assert "runs sm_70, without the code that the sources have for sm_75" in shown


def test_toolkits_share_a_promise_that_none_keeps_alone(plan):
    shared = plan('cuda = ["12.4", "13.0"]\ngpus = ["v100", "h100", "rtx5090"]\nptx = false')
    assert targets(shared) == ["sm_70 sm_90", "sm_90 sm_120"]
    assert [[gpu.name for gpu in cell.code.left_out] for cell in shared.builds] == [["rtx5090"], ["v100"]]


def test_a_gpu_is_not_held_to_a_driver_older_than_itself(plan):
    table = 'cuda = ["12.4"]\ngpus = ["rtx5090"]\nmin-driver = 535\narchitectures = ["compute_90"]'
    assert targets(plan(table)) == ["compute_90"]


@pytest.mark.parametrize(
    ("table", "key", "words"),
    [
        ('cuda = ["12.4"]\ngpus = ["h100", "rtx5090"]', "gpus", ["rtx5090", "12.8 or later"]),
        ('cuda = ["13.0"]\ngpus = ["v100"]', "gpus", ["v100", "11.8 to 12.9"]),
        ('cuda = ["12.8", "13.0"]\ngpus = ["v100"]', "gpus", ["CUDA 13.0 serves none", "Remove"]),
        ('cuda = ["13.0"]\ngpus = ["t4"]\nmin-driver = "535"', "gpus", ["needs driver 580", "11.8 to 12.9"]),
        ('cuda = ["13.0"]\ngpus = ["h100"]\narchitectures = ["sm_80"]', "gpus", ['Add "sm_90"']),
        ('cuda = ["12.8"]\ngpus = ["b300"]\narchitectures = ["100a"]', "gpus", ["b300", "nothing in"]),
        (
            'cuda = ["12.8"]\ngpus = ["h100"]\narchitectures = ["compute_80"]\nmin-driver = 535',
            "gpus",
            ["PTX 8.7 needs driver 570, not 535"],
        ),
        ('cuda = ["12.8"]\ngpus = ["b200"]\narchitectures = ["sm_100f"]', "architectures", ["12.9 or later"]),
        ('cuda = ["11.8"]\ngpus = ["t4"]\ntoolchain.gcc = 12', "toolchain.gcc", ["gcc 11 or older"]),
        ('cuda = ["13.0"]\ngpus = ["mi300x"]', "gpus", ["takes ROCm"]),
        ('cuda = ["13.0"]', "gpus", ["promises no GPU"]),
        ('gpus = ["t4"]', "cuda", ["names no toolkit"]),
        ('cuda = ["13.0"]\ngpus = ["t4"]\nskip = "*"', "skip", ["nothing to build"]),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused_with_the_way_out(plan, table, key, words):
    with pytest.raises(InputError) as caught:
        plan(table)
    assert caught.value.where.endswith(f"pyproject.toml: tool.gpuwheel.{key}")
    assert caught.value.remedy
    assert all(word in str(caught.value) for word in words), caught.value


@pytest.mark.parametrize(
    ("table", "variants"),
    [
        ('cuda = ["13.0"]', [""]),
        ('cuda = ["13.0"]\nwheel.naming = "suffix"', ["-cu13"]),
        ('cuda = ["12.8", "13.0"]', ["-cu12", "-cu13"]),
        ('cuda = ["12.6", "12.8", "13.0"]', ["-cu126", "-cu128", "-cu13"]),
        ('cuda = ["12.8", "13.0"]\nwheel.naming = "local"', ["+cu128", "+cu130"]),
    ],
)
def test_wheels_that_differ_only_by_toolkit_get_distinct_names(plan, table, variants):
    assert [cell.variant for cell in plan(f'gpus = ["h100"]\n{table}').builds] == variants


def test_overrides_merge_tables_and_replace_lists(plan):
    made = plan("""
        platforms = ["linux-x86_64", "linux-aarch64"]
        cuda = ["13.0"]
        gpus = ["t4", "h100"]
        build.env = { A = "1", B = "1" }
        [[tool.gpuwheel.overrides]]
        select = "*aarch64*"
        gpus = ["gh200"]
        build.env.B = "2"
    """)
    assert targets(made) == ["sm_75 sm_90 compute_90", "sm_90 compute_90"]
    assert [cell.settings.build.env for cell in made.builds] == [{"A": "1", "B": "1"}, {"A": "1", "B": "2"}]


def test_the_library_shape_as_json(tmp_path):
    table = """[tool.gpuwheel]
        platforms = ["linux-x86_64", "macos-arm64"]
        python = [3.10, "3.14t"]
        cuda = [12.8, 13.0]
        gpus = ["h100"]
        skip = ["test-*3.10*"]
        library.package = "demo"
        test.command = "pytest"
    """
    write_files(tmp_path, {"pyproject.toml": table})
    document = gpuwheel("-C", tmp_path, "plan", "--json").json
    assert [(cell["id"], cell["python"], cell["toolkit"]) for cell in document["builds"]] == [
        ("lib-linux-x86_64-cpu", None, "cpu"),
        ("lib-linux-x86_64-cuda12.8", None, "cuda12.8"),
        ("lib-linux-x86_64-cuda13.0", None, "cuda13.0"),
        ("wheel-linux-x86_64", None, None),
        ("lib-macos-arm64-cpu", None, "cpu"),
        ("wheel-macos-arm64", None, None),
    ]
    assert [(test["id"], test["platform"], test["gpu"]) for test in document["tests"]] == [
        ("test-linux-x86_64-py3.14t-cpu", "linux-x86_64", None),
        ("test-linux-x86_64-py3.14t-cuda12.8-h100", "linux-x86_64", "h100"),
        ("test-linux-x86_64-py3.14t-cuda13.0-h100", "linux-x86_64", "h100"),
        ("test-macos-arm64-py3.14t-cpu", "macos-arm64", None),
    ]
    only = gpuwheel("-C", tmp_path, "plan", "--json", "--only", "wheel-macos*").json
    assert [cell["id"] for cell in only["builds"]] == ["lib-macos-arm64-cpu", "wheel-macos-arm64"]
    assert "wheel-linux-x86_64" in gpuwheel("-C", tmp_path, "plan", "--only", "nothing", expect=2).err
    assert "for h100" in gpuwheel("-C", tmp_path, "plan").out


def test_users_extend_the_catalogue(tmp_path):
    files = {
        "pyproject.toml": '[tool.gpuwheel]\ncuda = ["14.0"]\ngpus = ["Z 1", "lab-box"]\ncatalogue.lab-box = 8.6',
        "more.toml": 'gpus.z1 = "13.0"\noldest-driver.14 = 650\n'
        'cuda."14.0" = { ptx = "10.0", max-gcc = 16, adds = [130] }',
    }
    write_files(tmp_path, files)
    document = gpuwheel("-C", tmp_path, "plan", "--json", GPUWHEEL_CATALOGUE=tmp_path / "more.toml").json
    assert document["builds"][0]["architectures"] == ["sm_86", "sm_130", "compute_130"]
    assert "absent.toml" in gpuwheel("-C", tmp_path, "plan", GPUWHEEL_CATALOGUE="absent.toml", expect=2).err


def test_an_override_for_wheels_gives_their_tests_a_command(plan):
    table = 'cuda = ["12.8", "13.0"]\ngpus = ["h100"]\n'
    planned = plan(table + 'overrides = [{ select = "wheel-*-cuda13.0", test.command = "pytest" }]')
    assert [test.environment.toolkit for test in planned.tests] == ["cuda13.0", "cuda13.0"]


def test_a_later_override_for_a_test_wins_over_one_for_its_wheel(plan):
    overrides = '{ select = "wheel-*", test.command = "all" }, { select = "test-*-h100", test.command = "hopper" }'
    planned = plan(f'cuda = ["13.0"]\ngpus = ["h100"]\noverrides = [{overrides}]')
    assert [test.settings.command for test in planned.tests] == ["all", "hopper"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("", "No test.command is set"),
        ("test = { command = 'pytest', needs-gpu = true }\ntest-matrix.gpu = []", "the test matrix has no row"),
    ],
)
def test_a_plan_without_tests_says_why(tmp_path, keys, reason):
    write_files(tmp_path, {"pyproject.toml": f"[tool.gpuwheel]\ncuda = '13.0'\ngpus = 'h100'\n{keys}"})
    assert reason in gpuwheel("plan", cwd=tmp_path).out
