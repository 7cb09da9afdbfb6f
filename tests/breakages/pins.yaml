# `kmatrix COMMAND`. upstream/ is a served repository whose tag v0.1.12 was locked on `both`.
given: {}
reports:
  https://github.com/vllm-project/vllm/pull/39509:
    kind: pin
    what: AITER's tag v0.1.12 was moved after its release
    check: lock --check
    says: [the tag v0.1.12 has moved]
    both:
      upstream/aiter/__init__.py: "# released"
    broken:
      upstream/aiter/__init__.py: "# with a later fix"

  https://github.com/vllm-project/vllm/pull/33935:
    kind: pin
    what: DeepGEMM's pin is written twice, and one copy was updated
    check: pins scan
    options: [engine]
    says: [the copies of the deepgemm pin disagree, docker/Dockerfile:2, tools/install_deepgemm.sh:1]
    both:
      engine/tools/install_deepgemm.sh: &script |
        DEEPGEMM_GIT_REF="2222222222222222222222222222222222222222"
        while [ $# -gt 0 ]; do
            case $1 in --ref) DEEPGEMM_GIT_REF="$2"; shift 2 ;; esac
        done
        git clone --recursive https://github.com/deepseek-ai/DeepGEMM.git deepgemm
        cd deepgemm && git checkout "$DEEPGEMM_GIT_REF"
    broken:
      engine/docker/Dockerfile: |
        FROM base
        ARG DEEPGEMM_GIT_REF=1111111111111111111111111111111111111111
        COPY tools/install_deepgemm.sh /tmp/
        RUN /tmp/install_deepgemm.sh ${DEEPGEMM_GIT_REF:+--ref "$DEEPGEMM_GIT_REF"}
    mended:
      engine/docker/Dockerfile: |
        FROM base
        ARG DEEPGEMM_GIT_REF=2222222222222222222222222222222222222222
        COPY tools/install_deepgemm.sh /tmp/
        RUN /tmp/install_deepgemm.sh ${DEEPGEMM_GIT_REF:+--ref "$DEEPGEMM_GIT_REF"}

  https://github.com/coreweave/ml-containers/pull/212:
    kind: pin
    what: another project's image kept its DeepGEMM pin after vLLM moved on
    check: pins scan --engine
    options: [engine, images]
    says: [the copies of the deepgemm pin disagree, serving/Dockerfile:2, install_deepgemm.sh:1]
    both:
      engine/tools/install_deepgemm.sh: *script
    broken:
      images/serving/Dockerfile: |
        FROM git AS download
        ARG DEEPGEMM_COMMIT='1111111111111111111111111111111111111111'
        RUN git clone --no-checkout https://github.com/vllm-project/DeepGEMM && \
            cd DeepGEMM && git checkout "${DEEPGEMM_COMMIT}"
    mended:
      images/serving/Dockerfile: |
        FROM git AS download
        ARG DEEPGEMM_COMMIT='2222222222222222222222222222222222222222'
        RUN git clone --no-checkout https://github.com/deepseek-ai/DeepGEMM && \
            cd DeepGEMM && git checkout "${DEEPGEMM_COMMIT}"

  https://github.com/llm-d/llm-d/pull/1367:
    kind: pin
    what: an image hands an old DeepGEMM tag to its build script, and vLLM's CMake has a later commit
    check: pins scan --engine
    options: [engine, images]
    says: [the copies of the deepgemm pin disagree, docker/Dockerfile.cuda:3, deepgemm.cmake:3]
    both:
      engine/cmake/deepgemm.cmake: |
        FetchContent_Declare(deepgemm
          GIT_REPOSITORY https://github.com/deepseek-ai/DeepGEMM.git
          GIT_TAG 2222222222222222222222222222222222222222)
      images/docker/scripts/wheels.sh: &wheels |
        git clone "${DEEPGEMM_REPO}" deepgemm
        cd deepgemm
        git checkout -q "${DEEPGEMM_VERSION}"
      images/docker/Dockerfile.cuda: &image |
        FROM base
        ARG DEEPGEMM_REPO="https://github.com/deepseek-ai/DeepGEMM"
    broken:
      images/docker/Dockerfile.cuda: &tagged |
        +ARG DEEPGEMM_VERSION="v2.1.1.post3"
        COPY docker/scripts/wheels.sh /tmp/
        RUN --mount=type=cache,target=/root/.cache chmod +x /tmp/wheels.sh && /tmp/wheels.sh
    mended:
      images/docker/Dockerfile.cuda: |
        +# ARG DEEPGEMM_VERSION="v2.1.1.post3"
        ARG DEEPGEMM_VERSION="2222222222222222222222222222222222222222"
        COPY docker/scripts/wheels.sh /tmp/
        RUN --mount=type=cache,target=/root/.cache chmod +x /tmp/wheels.sh && /tmp/wheels.sh

  https://github.com/llm-d/llm-d/pull/297:
    kind: pin
    what: one of two Dockerfiles was moved to a DeepGEMM release (found in review)
    check: pins scan
    options: [images]
    says: [the copies of the deepgemm pin disagree, docker/Dockerfile.aws:3, docker/Dockerfile.cuda:3]
    both:
      images/docker/scripts/wheels.sh: *wheels
      images/docker/Dockerfile.cuda: *image
      images/docker/Dockerfile.aws: *image
    broken:
      images/docker/Dockerfile.cuda: *tagged
      images/docker/Dockerfile.aws: |
        +ARG DEEPGEMM_VERSION="main"
        RUN git clone "${DEEPGEMM_REPO}" deepgemm && cd deepgemm && git checkout "${DEEPGEMM_VERSION}"
    mended:
      images/docker/Dockerfile.cuda: *tagged
      images/docker/Dockerfile.aws: *tagged
