FROM python:3.11-slim-bookworm

# torch only converts the model, so its CPU build will do and saves gigabytes.
ARG TORCH_INDEX_URL
RUN pip install --no-cache-dir torch==2.13.0 ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL}
COPY . /source
RUN pip install --no-cache-dir --constraint /source/scripts/constraints.txt /source \
    && rm -r /source \
    && useradd --create-home --uid 1000 contextmode \
    && install -d -o contextmode -m 700 /data

USER contextmode
ENV CONTEXTMODE_DATA=/data
# Converts the embedding model now, so that a container starts quickly and needs no network.
# The second model is the one that stores of format 0003 keep.
RUN contextmode demo >/dev/null \
    && CONTEXTMODE_MODEL=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 \
       contextmode demo >/dev/null \
    && rm -r ~/.cache/huggingface

VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["contextmode"]
CMD ["serve", "--host", "0.0.0.0"]
