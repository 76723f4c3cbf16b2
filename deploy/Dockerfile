# From the repository's root: docker build --file deploy/Dockerfile --tag ringpost .
# Under Docker's default seccomp profile the server runs on epoll. For io_uring, run it with
# --security-opt seccomp=deploy/seccomp.json --ulimit memlock=-1.
FROM rust:1.100-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --release --locked && deploy/notices > THIRD-PARTY-NOTICES

FROM debian:bookworm-slim
RUN useradd --no-create-home --uid 8388 --user-group ringpost \
    && install --directory --owner ringpost --group ringpost --mode 700 /var/lib/ringpost
COPY --from=build /build/target/release/ringpost /usr/bin/ringpost
COPY --from=build /build/LICENSE-* /build/THIRD-PARTY-NOTICES /usr/share/doc/ringpost/
USER 8388:8388
WORKDIR /var/lib/ringpost
VOLUME /var/lib/ringpost
# Beyond loopback, the server starts only once it has been given tokens or a client CA, or told to do without.
ENV RINGPOST_SERVER_HOST=0.0.0.0
EXPOSE 8388 7890
ENTRYPOINT ["/usr/bin/ringpost"]
