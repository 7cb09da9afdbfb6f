name: kmatrix check
description: Tell whether an engine works with a kernel library, from their sources. Needs no GPU or Docker.

inputs:
  engine:
    description: The code that uses the library. A folder, dist==version or git+URL@REF.
    default: .
  library:
    description: The library, in the same forms.
    default: .
  since:
    description: An earlier library. Only what is new since then fails.
  engine-since:
    description: An earlier engine. Only what is new since then fails.
  platform:
    description: cuda or rocm. Adds imports of the other platform's packages.
  accept:
    description: A YAML file of known findings, each with its reason.

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.13"
        update-environment: false
    - name: Install kmatrix, apart from the job's own Python
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # In a container or on a runner of one's own, this Python does not find its library by itself.
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -I -m venv "$RUNNER_TEMP/kmatrix"
        "$RUNNER_TEMP/kmatrix/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        ENGINE: ${{ inputs.engine }}
        LIBRARY: ${{ inputs.library }}
        SINCE: ${{ inputs.since }}
        ENGINE_SINCE: ${{ inputs.engine-since }}
        PLATFORM: ${{ inputs.platform }}
        ACCEPT: ${{ inputs.accept }}
      run: >-
        LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$RUNNER_TEMP/kmatrix/bin/kmatrix" check --format=github
        --engine="$ENGINE" --library="$LIBRARY"
        ${SINCE:+"--since=$SINCE"} ${ENGINE_SINCE:+"--engine-since=$ENGINE_SINCE"}
        ${PLATFORM:+"--platform=$PLATFORM"} ${ACCEPT:+"--accept=$ACCEPT"}
