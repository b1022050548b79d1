# Build from the repository's root: docker build -f docker/Dockerfile .
# The last stage is the API and the worker. `--target client` is `typica watch` alone, without torch.
FROM python:3.14-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/typica/bin:$PATH
RUN python -m venv /opt/typica
WORKDIR /source
COPY constraints.txt ./

FROM build AS build-client
COPY clients clients
RUN pip install ./clients

FROM build AS build-server
# torch has a layer of its own, so that a change to Typica does not download it again.
# An empty TORCH_INDEX_URL gives PyPI's build, which has CUDA. Another index need not hold torch's pinned dependencies.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch && pip install torch
COPY pyproject.toml README.md LICENSE ./
COPY models models
COPY service service
COPY clients clients
RUN pip install .

FROM python:3.14-slim AS runtime
RUN useradd --uid 10001 --create-home typica
ENV PATH=/opt/typica/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/typica

FROM runtime AS client
COPY --from=build-client /opt/typica /opt/typica
CMD ["typica-client", "watch", "cameras.toml"]

FROM runtime
COPY --from=build-server /opt/typica /opt/typica
EXPOSE 8000
CMD ["typica", "serve", "--host", "0.0.0.0"]
