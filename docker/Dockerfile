# root -> system -> base -> wheel -> image, the same for every library.
#
# Each target is a build of its own, on the image that the one before made (PARENT), because
# BuildKit 0.8 sets the network for a whole build. Only the stages that run online.sh
# are online.
# The context is mounted and never copied, so no layer keeps a checkout or a setting.
# Where a stage says "kmatrix: settings", the matrix's `env` and `path` go in as ENV lines.
# What is copied out lies two folders deep: BuildKit scans the whole folder above it.
ARG PARENT=scratch

# A Debian root from unpacked packages, for hosts that cannot pull one.
FROM scratch AS unpacked
ADD root.tar /
RUN --mount=type=bind,source=steps,target=/kmatrix/steps \
    ["/bin/sh", "/kmatrix/steps/bootstrap.sh"]

FROM scratch AS bootstrap
COPY --from=unpacked / /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["bash"]

FROM ${PARENT} AS system
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "system.sh"]
USER ${PARENT_USER}

# The same, for a base with `apt_suites`.
FROM ${PARENT} AS suites
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "suites.sh"]
USER ${PARENT_USER}

FROM ${PARENT} AS base
ARG PARENT_USER
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "base.sh"]
USER ${PARENT_USER}

# What pip would add to PARENT, as a list and, if asked, as wheels for the offline stages.
FROM ${PARENT} AS resolve
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "resolve.sh"]

FROM scratch AS resolved
COPY --from=resolve /kmatrix-out/files/ /

FROM ${PARENT} AS compile
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=cache,id=kmatrix,target=/kmatrix-cache \
    --mount=type=tmpfs,target=/kmatrix-memory \
    ["/bin/sh", "/kmatrix/steps/wheel.sh"]

FROM scratch AS wheel
COPY --from=compile /kmatrix-out/files/ /

FROM ${PARENT} AS image
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=cache,id=kmatrix,target=/kmatrix-cache \
    ["/bin/sh", "/kmatrix/steps/image.sh"]
USER ${PARENT_USER}

FROM ${PARENT} AS warm
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix ["/bin/sh", "/kmatrix/steps/warm.sh"]
USER ${PARENT_USER}

# A stack has these in place of `image`: engine, then packages and library for each pin, then stack.

# What pip would add to PARENT to meet the requirements of all parts of a stack at once.
FROM ${PARENT} AS combine
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "combine.sh"]

FROM scratch AS combined
COPY --from=combine /kmatrix-out/files/ /

FROM ${PARENT} AS engine
ARG PARENT_USER
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "engine.sh"]
USER ${PARENT_USER}

FROM ${PARENT} AS packages
ARG PARENT_USER
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=secret,id=network,target=/run/kmatrix.tar.gz \
    --mount=type=tmpfs,target=/run/kmatrix \
    ["/bin/sh", "/kmatrix/steps/online.sh", "packages.sh"]
USER ${PARENT_USER}

FROM ${PARENT} AS library
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=cache,id=kmatrix,target=/kmatrix-cache \
    ["/bin/sh", "/kmatrix/steps/library.sh"]
USER ${PARENT_USER}

FROM ${PARENT} AS stack
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix ["/bin/sh", "/kmatrix/steps/stack.sh"]
USER ${PARENT_USER}

# A model's kernels, on a stack or on anyone's image of an engine.
FROM ${PARENT} AS kernels
ARG PARENT_USER
USER 0:0
# kmatrix: settings
RUN --mount=type=bind,target=/kmatrix ["/bin/sh", "/kmatrix/steps/kernels.sh"]
USER ${PARENT_USER}

# Files into or out of the cache mount, for the caches that machines share through a repository.
FROM ${PARENT} AS cache-copy
USER 0:0
RUN --mount=type=bind,target=/kmatrix \
    --mount=type=cache,id=kmatrix,target=/kmatrix-cache \
    ["python3", "-I", "-S", "/kmatrix/steps/cache_mount.py"]

FROM scratch AS cache-files
COPY --from=cache-copy /kmatrix-out/files/ /
