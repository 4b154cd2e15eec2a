openapi: 3.1.0
info: {title: Sample API, version: "1"}
servers:
  - url: https://api.example.com/v1
paths:
  /execute:
    post:
      responses:
        200: {description: The result}
  /usage:
    get:
      responses:
        200: {description: What was spent}
  /agents/{id}:
    delete:
      responses:
        204: {description: Deleted}
