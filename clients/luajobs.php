<?php

/*
 * luajobs for PHP 8: pushes items over HTTP, and does jobs as a worker program.
 * Copy this file into your application. It needs no package and no extension.
 *
 *     (new Luajobs\Client('http://127.0.0.1:8080', $token))->push('mail', ['to' => $address]);
 *     Luajobs\serve(['mail' => 'send_mail']);
 */

declare(strict_types=1);

namespace Luajobs;

/** A request failed. Its code is the HTTP status, or 0 if no reply came. */
final class RequestException extends \RuntimeException
{
}

/** Pushes to an engine that listens at a URL. */
final class Client
{
    private string $token;

    public function __construct(private string $url, string|false|null $token, private float $timeout = 30)
    {
        if (!preg_match('~^https?://[^/]~', $url)) {
            throw new \InvalidArgumentException('the URL of luajobs must be like "http://127.0.0.1:8080"');
        }
        $this->token = trim((string) $token);
        if (!preg_match('/^[^\x00-\x1f]+$/', $this->token)) {
            throw new \InvalidArgumentException('the token for luajobs is missing, or is not one line of text');
        }
    }

    /**
     * Returns the item's id once it is on disk, or null for a duplicate.
     * The options are delay, at, priority, key, unique, unique_until and replace.
     */
    public function push(string $queue, mixed $data = null, array $options = []): ?int
    {
        $reply = $this->request('POST', $queue, '/items', $options, encode($data));
        return isset($reply['duplicate']) ? null : $reply['id'];
    }

    /** Pushes all or none. Returns their ids, with null for each duplicate. */
    public function pushMany(string $queue, iterable $items, array $options = []): array
    {
        $lines = '';
        foreach ($items as $data) {
            $lines .= encode($data) . "\n";
        }
        if ($lines === '') {
            return [];
        }
        $reply = $this->request('POST', $queue, '/items', $options, $lines, 'application/jsonl');
        return array_map(fn ($id) => $id ?: null, $reply['ids']);
    }

    /** Makes any call under /api/queues/NAME, and returns its reply. */
    public function request(
        string $method,
        string $queue,
        string $path = '',
        array $query = [],
        string $body = '',
        string $type = 'application/json',
    ): array {
        $query = http_build_query(array_map([self::class, 'option'], $query), '', '&', PHP_QUERY_RFC3986);
        $url = rtrim($this->url, '/') . '/api/queues/' . rawurlencode($queue) . $path;
        $context = stream_context_create(['http' => [
            'method' => $method,
            'header' => ["Authorization: Bearer $this->token", "Content-Type: $type"],
            'content' => $body,
            'timeout' => $this->timeout,
            'ignore_errors' => true,
            'follow_location' => 0,
        ]]);

        // PHP reports the cause only as a warning, which starts with the whole URL.
        $cause = 'the connection broke';
        set_error_handler(function (int $level, string $warning) use (&$cause): bool {
            $cause = preg_replace('/^\w+\(.*?\): /s', '', $warning);
            return true;
        });
        try {
            $stream = fopen($query === '' ? $url : "$url?$query", 'r', false, $context);
            $text = $stream ? stream_get_contents($stream) : false;
        } finally {
            restore_error_handler();
        }
        if ($text === false) {
            $host = parse_url($this->url, PHP_URL_HOST);
            throw new RequestException("no reply from luajobs at $host: $cause");
        }

        $status = (int) substr(stream_get_meta_data($stream)['wrapper_data'][0], strlen('HTTP/1.1 '), 3);
        $reply = json_decode($text, true);
        if (($status === 200 || $status === 201) && is_array($reply)) {
            return $reply;
        }
        $reason = is_string($reply['error'] ?? null) ? $reply['error'] : 'the reply is not one of its own';
        throw new RequestException("luajobs answered $status: $reason", $status);
    }

    private static function option(mixed $value): mixed
    {
        if (is_bool($value)) {
            return $value ? 'true' : 'false';
        }
        return $value instanceof \DateTimeInterface ? $value->format('U.u') : $value;
    }
}

/** Unwinds a job that has chosen its ending. `catch (Exception $e)` does not catch it. */
final class Ended extends \Error
{
}

/** One attempt at an item. */
final class Job
{
    public ?int $id;
    public string $queue;
    /** It counts from 1. */
    public int $attempt;
    public string|int|null $key;

    private ?array $ending = null;

    public function __construct(array $request, private Channel $channel)
    {
        ['id' => $this->id, 'queue' => $this->queue, 'attempt' => $this->attempt, 'key' => $this->key] = $request;
    }

    /** Shows how far the job is, from 0 to 1. */
    public function progress(float $fraction, ?string $message = null): void
    {
        if (!($fraction >= 0 && $fraction <= 1)) {
            throw new \InvalidArgumentException("progress must be from 0 to 1, not $fraction");
        }
        $this->channel->send(['progress' => $fraction, 'message' => $message]);
    }

    /** Makes the item dead now. It never returns. */
    public function fail(string $reason): void
    {
        $this->ending ??= ['fail' => $reason];
        throw new Ended();
    }

    /** Runs the item again after some seconds, or "5m", with no attempt spent. It never returns. */
    public function delay(int|float|string $duration): void
    {
        $this->ending ??= ['delay' => $duration];
        throw new Ended();
    }

    /** Calls the handler, and returns the answer. It is for serve(). */
    public function run(callable $handler, mixed $data): array
    {
        try {
            $result = $handler($data, $this);
        } catch (Ended) {
            $result = null;
        }
        return $this->ending ?? ['result' => $result];
    }
}

/** Descriptor 3, on which a worker program and the engine exchange lines of JSON. */
final class Channel
{
    private const FILE_TYPE = 0170000;
    private const SOCKET = 0140000;

    /** @var resource */
    private $stream;

    public function __construct()
    {
        $stream = @fopen('php://fd/3', 'r+');
        if (!$stream || (fstat($stream)['mode'] & self::FILE_TYPE) !== self::SOCKET) {
            fwrite(STDERR, "luajobs: this is a worker program, which jobs.program must start\n");
            exit(1);
        }
        // Otherwise a read gives up after default_socket_timeout.
        stream_set_timeout($stream, -1);
        $this->stream = $stream;
    }

    /** Waits for the next request. Returns null when the engine retires this process. */
    public function receive(): ?array
    {
        $line = fgets($this->stream);
        return $line === false ? null : json_decode($line, true, 512, JSON_THROW_ON_ERROR);
    }

    /** A message may have any bytes, but a result must not be changed on its way. */
    public function send(array $reply): void
    {
        fwrite($this->stream, encode($reply, isset($reply['result']) ? 0 : JSON_INVALID_UTF8_SUBSTITUTE) . "\n");
    }
}

function encode(mixed $value, int $flags = 0): string
{
    $always = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_UNICODE | JSON_UNESCAPED_SLASHES;
    return json_encode($value, $always | $flags);
}

/** Returns the answer that reports an exception. */
function describe(\Throwable $error, string $ending = 'error'): array
{
    return [$ending => get_class($error) . ': ' . $error->getMessage(), 'traceback' => (string) $error];
}

/**
 * Does the jobs that jobs.program sends, and returns when the engine retires this process.
 *
 * $handlers is a function($data, Job $job), or an array of them by queue. What one returns is the
 * job's result, and an exception fails the attempt.
 */
function serve(callable|array $handlers): void
{
    $channel = new Channel();
    $common = is_callable($handlers) ? $handlers : null;
    while ($request = $channel->receive()) {
        try {
            $handler = $common ?? $handlers[$request['queue']]
                ?? throw new \OutOfBoundsException("this program has no handler for the queue \"$request[queue]\"");
            $channel->send((new Job($request, $channel))->run($handler, $request['data']));
        } catch (\Throwable $error) {
            $channel->send(describe($error));
        }
    }
}
