# Copy to .github/workflows/frontdesk.yml. docs/forges.md lists the variables and the secret.
name: Frontdesk

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  pull-requests: write
  statuses: write
  issues: read

env:
  GITHUB_TOKEN: ${{ secrets.FRONTDESK_TOKEN || github.token }}
  DEEPSEEK_API_KEY: ${{ secrets.DEEPSEEK_API_KEY }}
  FRONTDESK_HOME: /tmp/frontdesk
  PACKAGE: ${{ vars.FRONTDESK_PACKAGE }}
  INSTALL: |
    sudo apt-get update && sudo apt-get install -y bubblewrap
    # Ubuntu denies bubblewrap its user namespace by default. This machine is discarded after the job.
    sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
    pipx install --python 3.15 --fetch-missing-python "${PACKAGE:?Set the repository variable FRONTDESK_PACKAGE}"
    mkdir -p "$FRONTDESK_HOME"

jobs:
  work:
    if: github.event.label.name == 'frontdesk'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    concurrency: frontdesk-${{ github.event.issue.number }}
    outputs:
      held: ${{ steps.work.outputs.held }}
    steps:
      - name: Install
        run: bash -ec "$INSTALL"
      - name: Work on the issue
        id: work
        env:
          ISSUE_URL: ${{ github.event.issue.html_url }}
          ISSUE: ${{ github.event.issue.number }}
        run: |
          # Every run is Ticket 1 of a new desk, so the branch is named for the issue.
          printf '[repos.this]\nurl = "%s"\nbranch = "frontdesk/issue-%s-{ticket}"\n' \
            "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" "$ISSUE" >> "$FRONTDESK_HOME/frontdesk.toml"
          # Model output must not be interpreted as a workflow command.
          stop_token=$(openssl rand -hex 16)
          echo "::stop-commands::$stop_token"
          status=0
          frontdesk run --issue "$ISSUE_URL" --pr || status=$?
          if [ "$status" = 3 ] && [ "$(frontdesk tickets --json | jq -r '.[0].need')" = approval ]; then
            frontdesk diff 1
            frontdesk backup desk.tar.gz
            echo held=true >> "$GITHUB_OUTPUT"
            status=0
          fi
          echo "::$stop_token::"
          exit "$status"
      - if: steps.work.outputs.held == 'true'
        uses: actions/upload-artifact@v7
        with:
          name: desk
          path: desk.tar.gz
          retention-days: 7

  approve:
    needs: work
    # An environment with no required reviewers would approve everything, so there is no default.
    if: needs.work.outputs.held == 'true' && vars.FRONTDESK_ENVIRONMENT != ''
    environment: ${{ vars.FRONTDESK_ENVIRONMENT }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - name: Install
        run: bash -ec "$INSTALL"
      - uses: actions/download-artifact@v8
        with:
          name: desk
      - name: Push what was approved
        run: |
          tar -xzf desk.tar.gz -C "$FRONTDESK_HOME"
          frontdesk approve 1 --json
