# From the repository's root: docker buildx build --platform linux/amd64,linux/arm64 --file deploy/Dockerfile .
# It cross-compiles, since this build would take hours under emulation.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN arch=$(echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/') && target=$arch-unknown-linux-gnu \
 && apt-get update && apt-get install --yes "crossbuild-essential-$TARGETARCH" && rustup target add "$target" \
 && cargo build --profile dist --locked --target "$target" --config "target.$target.linker='$arch-linux-gnu-gcc'" \
 && cp "target/$target/dist/plimsoll" /plimsoll

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /plimsoll /usr/local/bin/
COPY LICENSE NOTICE /usr/share/doc/plimsoll/
USER 65532:65532
ENTRYPOINT ["plimsoll"]
