FROM python:3.15-slim-bookworm

# `up` makes its private cluster from these programs, and `backup` and `restore` use their clients.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-15 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tollbook \
    && install -d -o tollbook -m 700 /data

COPY . /src
RUN pip install --no-cache-dir --constraint /src/pins.txt /src && rm -rf /src

USER tollbook
WORKDIR /home/tollbook
ENV TOLLBOOK_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tollbook"]
CMD ["up", "--host", "0.0.0.0"]
