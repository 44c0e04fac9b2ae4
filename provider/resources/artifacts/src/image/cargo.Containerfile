ARG BUILD_IMAGE=docker.io/library/rust:1-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
ARG PACKAGE
ARG BIN
WORKDIR /src
COPY . .
RUN set -eu; \
    [ ! -f Cargo.lock ] || set -- --locked; \
    cargo build --release --target-dir /target "$@" ${PACKAGE:+--package "$PACKAGE"} ${BIN:+--bin "$BIN"}; \
    set -- $(find /target/release /target/*/release -maxdepth 1 -type f -perm -100 ! -name '*.so' 2>/dev/null); \
    [ $# = 1 ] || { echo "Cargo built $# programs: $*. Choose one with BIN or PACKAGE in build_args." >&2; exit 1; }; \
    cp "$1" /program

FROM ${RUNTIME_IMAGE}
COPY --from=build /program /usr/local/bin/app
USER 65532
ENTRYPOINT ["/usr/local/bin/app"]
