# Runs the conformance suite in shards, merges their results and publishes the report to GitHub Pages.
name: Conformance

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: conformance-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # In another project, install modeleditor from its git URL and name your own target.
  PACKAGE: .[ort]
  ARGUMENTS: --profile ci --target cpu --target webgpu --target ort-cpu --baseline conformance/baselines

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install, with a software WebGPU adapter
        run: |
          sudo apt-get update
          sudo apt-get install --yes mesa-vulkan-drivers
          pip install "$PACKAGE"
      - name: Run one shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          # A change is judged on the cases that the baselines cover. The nightly run explores.
          SEED: ${{ github.event_name == 'schedule' && github.run_number || 0 }}
        # Every shard takes the same seed. Status 1 means new findings, which the report job fails on.
        run: |
          read -ra arguments <<< "$ARGUMENTS"
          modeleditor conformance "${arguments[@]}" --seed "$SEED" --shard "$SHARD" --out shard || [ $? -eq 1 ]
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: results-${{ matrix.shard }}
          path: shard/results.json
          if-no-files-found: error
          overwrite: true

  report:
    needs: shard
    # If a shard failed, the report says how many it holds.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    outputs:
      artifact: ${{ steps.merge.outputs.artifact }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$PACKAGE"
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: shards
      - name: Restore the earlier runs, for trends
        uses: actions/cache/restore@v5
        with:
          path: site/history.json
          key: conformance-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: conformance-history-
      - name: Merge the shards
        id: merge
        run: |
          modeleditor report shards/* --history site/history.json --out site || status=$?
          cat site/summary.md >> "$GITHUB_STEP_SUMMARY"
          echo "artifact=report-$GITHUB_RUN_ATTEMPT" >> "$GITHUB_OUTPUT"
          exit "${status:-0}"
      - if: ${{ !cancelled() && steps.merge.outputs.artifact && github.ref == 'refs/heads/main' }}
        uses: actions/cache/save@v5
        with:
          path: site/history.json
          key: conformance-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && steps.merge.outputs.artifact }}
        uses: actions/upload-artifact@v6
        with:
          name: ${{ steps.merge.outputs.artifact }}
          path: site
          retention-days: 14

  publish:
    needs: report
    # A report with new findings is published too.
    if: ${{ !cancelled() && needs.report.outputs.artifact && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: ${{ needs.report.outputs.artifact }}
      # Pages deploys a commit only once, and a nightly run has no new one. So each report is a commit itself.
      - name: Replace the branch that Pages serves
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          touch .nojekyll
          git init --quiet --initial-branch conformance-report
          git add --all
          git -c user.name=conformance -c user.email=conformance@invalid commit --quiet --message "Report $GITHUB_RUN_ID"
          gh auth setup-git
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" conformance-report
          gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds"
