# A GitHub Actions workflow that gives an agent a task, confined, and keeps its work as a patch.
# It needs the secret ANTHROPIC_API_KEY, and the variables IMMURE_GIT and IMMURE_REV: where
# immure's repository is, and the commit to install.
name: agent

on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent should do
        required: true

permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      IMMURE_HOME: /var/tmp/immure
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2

      - name: Install immure and the agent
        env:
          IMMURE_GIT: ${{ vars.IMMURE_GIT }}
          IMMURE_REV: ${{ vars.IMMURE_REV }}
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq libseccomp-dev
          rustup toolchain install 1.95.0 --profile minimal
          cargo +1.95.0 install --locked --git "$IMMURE_GIT" --rev "$IMMURE_REV" immure
          immure toolroot install
          npm install --global @anthropic-ai/claude-code

      # Ubuntu gives user namespaces only to programs that have an AppArmor profile. The profile
      # goes by path, so the file must be one that only root can replace.
      - name: Allow immure a user namespace
        run: |
          sudo install -m 755 "$(command -v immure)" /usr/bin/immure
          rm "$HOME/.cargo/bin/immure"
          hash -r
          sudo tee /etc/apparmor.d/immure <<PROFILE
          abi <abi/4.0>,
          profile immure /usr/bin/immure flags=(unconfined) { userns, }
          PROFILE
          sudo apparmor_parser -r /etc/apparmor.d/immure
          immure doctor

      # The key stays with the relay. The output goes only to immure's logs, because the runner
      # obeys lines such as `::add-mask::` in whatever a step prints.
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          immure run --detach --name task --timeout 30m --agent claude -- -p -- "$TASK"
          immure wait task

      - name: Collect the work and its evidence
        if: always()
        run: |
          immure diff task >"$RUNNER_TEMP/task.patch"
          immure export task --output "$RUNNER_TEMP/task.tar"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: task
          path: ${{ runner.temp }}/task.*
