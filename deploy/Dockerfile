# From the repository's root: docker build -f deploy/Dockerfile -t agentfold .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags="-s -w" -o /out/agentfold ./cmd/agentfold \
    && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/agentfold /agentfold
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# On this address a gateway does not start without AGENTFOLD_AUTH_SECRET. Only "serve" with no NATS URL uses /data.
ENV AGENTFOLD_HTTP_ADDR=:8080 AGENTFOLD_DATA_DIR=/data
EXPOSE 8080
ENTRYPOINT ["/agentfold"]
CMD ["serve"]
