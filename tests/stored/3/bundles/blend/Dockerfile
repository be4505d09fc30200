# Serves this bundle on port 8000, with no login. bert-flax wrote this file, and has not built it.
#   docker build -t bundle . && docker run -p 127.0.0.1:8000:8000 bundle
FROM python:3.12-slim
WORKDIR /bundle
COPY bert_flax-0.3.0-py3-none-any.whl .
RUN pip install --no-cache-dir bert_flax-0.3.0-py3-none-any.whl
COPY . .
USER nobody
EXPOSE 8000
CMD ["bert-flax", "serve", ".", "--host", "0.0.0.0"]
