# From the repository's root: docker build --file deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/dist/plimsoll /usr/local/bin/
COPY LICENSE NOTICE /usr/share/doc/plimsoll/
USER 65532:65532
ENTRYPOINT ["plimsoll"]
