# UNTESTED: no container engine has built or run this. docs/install.md says what was checked.
#
#   docker build -t weir .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# With .git, from which the version comes.
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,target=/root/.cache/go-build scripts/release "$TARGETARCH"
RUN packaging/image-root dist/*.tar.gz /image

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image/var/lib/weir /var/lib/weir
USER 65532:65532
ENV PATH=/usr/bin
WORKDIR /etc/weir
VOLUME /var/lib/weir
EXPOSE 8080
ENTRYPOINT ["weir"]
CMD ["serve"]
