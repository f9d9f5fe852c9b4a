<?php

// The same function as in counted.py.

require 'luajobs.php';

$tally = ['count' => 0, 'sum' => 0, 'marks' => []];
Luajobs\serve(function (array $data) use (&$tally) {
    $tally['count']++;
    $tally['sum'] += $data['id'];
});
file_put_contents('tally.' . getmypid(), json_encode($tally));
