"""Usage: upload.py FOLDER s3://BUCKET/PATH

Makes the bucket and copies a model's files into it. The endpoint and the keys come from AWS's variables.
"""

import sys
from pathlib import Path

import boto3


def main(folder, url):
    bucket, path = url.removeprefix("s3://").split("/", 1)
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket=bucket)
    for file in Path(folder).iterdir():
        s3.upload_file(file, bucket, f"{path}/{file.name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
