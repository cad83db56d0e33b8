"""What --matrix does with values that select no cell."""

COMPUTED = """
    plan:
      RUNNER
      outputs: {sizes: "${{ steps.s.outputs.sizes }}"}
      steps: [{id: s, run: 'echo "sizes=[1, 2]" >> $GITHUB_OUTPUT'}]
    use:
      needs: plan
      RUNNER
      strategy: {matrix: {size: "${{ fromJSON(needs.plan.outputs.sizes) }}"}}
      steps: [run: "true"]
"""


def test_a_computed_matrix_is_selected_from(repo):
    repo.workflow(COMPUTED)
    assert repo.run("--matrix", "size=2").conclusions == {"plan": "success", "use (2)": "success"}


def test_a_value_that_a_computed_matrix_lacks_fails_the_run(repo):
    repo.workflow(COMPUTED)
    assert "Its values are 1, 2" in repo.run("--matrix", "size=3", expect=1).json["reason"]


def test_values_that_no_cell_has_together_are_refused(repo):
    matrix = "{include: [{os: a, size: 1}, {os: b, size: 2}]}"
    repo.workflow(f"a: {{runs-on: linux, strategy: {{matrix: {matrix}}}, steps: [run: exit 1]}}")
    result = repo.gpuwheel("run", "ci", "--matrix", "os=a", "--matrix", "size=2", expect=2)
    assert "no cell has os=a and size=2" in result.err
