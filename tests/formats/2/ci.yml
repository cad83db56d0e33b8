on: push
jobs:
  make:
    runs-on: linux
    outputs:
      word: ${{ steps.say.outputs.word }}
    steps:
      - id: say
        run: |
          echo word=hello >> "$GITHUB_OUTPUT"; echo made > file; echo '# Made' >> "$GITHUB_STEP_SUMMARY"
          echo '::warning file=a.cu,line=3::Careful'
          mkdir "$GPUWHEEL_REPORTS"; echo '<testsuite><testcase name="one"/></testsuite>' > "$GPUWHEEL_REPORTS/a.xml"
      - {uses: actions/upload-artifact@v4, with: {name: thing, path: file}}
  use:
    needs: make
    runs-on: linux
    strategy: {matrix: {n: [1]}}
    steps:
      - {uses: actions/download-artifact@v4, with: {name: thing}}
      - run: echo "${{ needs.make.outputs.word }} $(cat file)"; [ "$GITHUB_RUN_ATTEMPT" = 2 ]
