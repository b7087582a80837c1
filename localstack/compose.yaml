# LocalStack, for those with Docker:
#   docker compose -f localstack/compose.yaml up --wait
#   AWS_ENDPOINT_URL=http://127.0.0.1:4566 make test
# 4.14.0 is the last image that needs no token. For a later one, set both variables below.
services:
  localstack:
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    ports:
      - 127.0.0.1:4566:4566
    environment:
      - LOCALSTACK_AUTH_TOKEN
      - DISABLE_EVENTS=1
      - SKIP_SSL_CERT_DOWNLOAD=1
      - SQS_ENDPOINT_STRATEGY=path
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock # it runs each function in a container
