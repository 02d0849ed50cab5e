FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --path crates/postroom-cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/postroom /usr/local/bin/postroom
USER 65534:65534
EXPOSE 8150
ENTRYPOINT ["postroom"]
CMD ["run"]
